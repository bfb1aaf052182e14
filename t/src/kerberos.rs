//! A Kerberos realm, and MIT's KDC for it.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use crate::process::{Process, SIGKILL};
use crate::{Folder, free_port, wait_until};

/// The tickets of the principal `brief` last this long.
pub const BRIEF_SECONDS: u64 = 8;

/// Sets a program's clock an hour ahead.
const FAST_CLOCK: &str = "
    #include <sys/time.h>
    #include <time.h>
    int gettimeofday(struct timeval *out, void *zone) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        *out = (struct timeval){ now.tv_sec + 3600, now.tv_nsec / 1000 };
        return 0;
    }";

/// The realm `TEST`. Each of these has a keytab of its name.
///
/// | Name | |
/// |-|-|
/// | `broker` | It is for `kafka/127.0.0.1` |
/// | `nginx`, `brief` | Clients |
/// | `stale` | Its key has been changed since |
/// | `deleted` | The KDC no longer knows it |
#[derive(Clone)]
pub struct Realm(PathBuf);

/// A test has one of its own, so that it can stop it.
pub struct Kdc {
    port: u16,
    process: Option<Process>,
    folder: Folder,
}

impl Realm {
    pub fn create(folder: &Folder) -> Self {
        let realm = Self(folder.path().into());
        let settings = folder.write("krb5.conf", realm.settings(free_port()));
        let run = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(program);
            command.env("KRB5_CONFIG", &settings).env("KRB5_KDC_PROFILE", &settings);
            let output = command.args(arguments).current_dir(folder.path()).output().unwrap();
            assert!(output.status.success(), "{program} {arguments:?}: {output:?}");
        };
        let administer = |order: &str| {
            let words: Vec<_> = ["-p", "test"].into_iter().chain(order.split(' ')).collect();
            run("kadmin.local", &words);
        };
        run("kdb5_util", &["create", "-s", "-P", "master"]);
        for name in ["broker", "nginx", "brief", "stale", "deleted"] {
            let principal = if name == "broker" { "kafka/127.0.0.1" } else { name };
            administer(&format!("add_principal -randkey +requires_preauth {principal}"));
            administer(&format!("ktadd -k {name}.keytab {principal}"));
        }
        administer(&format!("modify_principal -maxlife {BRIEF_SECONDS}s brief"));
        administer("change_password -randkey stale");
        administer("delete_principal deleted");
        realm
    }

    pub fn keytab(&self, name: &str) -> String {
        format!("{}/{name}.keytab", self.0.display())
    }

    /// Returns a `krb5.conf` for clients and KDC alike, by which nothing is looked up in DNS.
    fn settings(&self, port: u16) -> String {
        let folder = self.0.display();
        format!(
            "[libdefaults]
             default_realm = TEST
             dns_lookup_kdc = false
             dns_lookup_realm = false
             dns_canonicalize_hostname = false
             rdns = false
             [realms]
             TEST = {{
                 kdc = 127.0.0.1:{port}
                 kdc_listen = 127.0.0.1:{port}
                 kdc_tcp_listen = 127.0.0.1:{port}
                 database_name = {folder}/principals
                 key_stash_file = {folder}/stash
             }}
             [dbmodules]
             TEST = {{
                 disable_last_success = true
                 disable_lockout = true
             }}\n"
        )
    }
}

impl Kdc {
    /// It is not started yet.
    pub fn new(realm: &Realm) -> Self {
        let port = free_port();
        let folder = Folder::new("kdc");
        let log = format!("[logging]\nkdc = FILE:{}/log\n", folder.path().display());
        folder.write("krb5.conf", realm.settings(port) + &log);
        Self { port, process: None, folder }
    }

    /// Returns the path for `KRB5_CONFIG`.
    pub fn settings(&self) -> String {
        self.folder.path().join("krb5.conf").display().to_string()
    }

    pub fn start(&mut self) {
        self.start_under(&["env".into()]);
    }

    pub fn start_an_hour_ahead(&mut self) {
        self.start_under(&self.folder.preload(FAST_CLOCK));
    }

    pub fn signal(&mut self, signal: i32) {
        self.process.as_mut().unwrap().signal(signal);
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Returns how many ticket-granting tickets it has issued.
    pub fn tickets(&self) -> usize {
        let log = self.folder.text("log");
        log.lines().filter(|line| line.contains("AS_REQ") && line.contains("ISSUE")).count()
    }

    fn start_under(&mut self, launcher: &[String]) {
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).args(["krb5kdc", "-n"]).stderr(self.folder.append("errors"));
        command.env("KRB5_CONFIG", self.settings()).env("KRB5_KDC_PROFILE", self.settings());
        self.process = Some(Process::start(command, SIGKILL));
        wait_until("the KDC", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }
}
