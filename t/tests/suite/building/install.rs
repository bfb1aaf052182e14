//! `./build.sh install` and `./build.sh package`. They find the module built already.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ngx_kafka_tests::{
    Folder, Setup, http, kafka, module_under_test, nginx_binary, project_root, require_kafka,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What it printed, on either stream.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// Run from `folder`, to which paths are then relative.
fn build_script(folder: &Folder, arguments: &str) -> Command {
    let mut command = Command::new(project_root().join("build.sh"));
    command.current_dir(folder.path()).args(arguments.split(' '));
    command
}

fn shell(folder: &Folder, script: &str) -> Result<String, String> {
    run(Command::new("bash").current_dir(folder.path()).args(["-ec", script]))
}

fn find(folder: &Folder, name: &str) -> PathBuf {
    let found = shell(folder, &format!("find \"$PWD\" -name {name}")).unwrap();
    assert_eq!(found.lines().count(), 1, "{name}: {found}");
    found.trim().into()
}

fn nginx_report() -> String {
    run(Command::new(nginx_binary()).arg("-V")).unwrap()
}

fn is_debians() -> bool {
    run(Command::new("dpkg-query").arg("-S").arg(fs::canonicalize(nginx_binary()).unwrap())).is_ok()
}

/// nginx runs with nothing but the module, the Lua library and `example` that are somewhere in
/// `folder`. The spool tool is there too.
fn assert_delivers(folder: &Folder, example: &Path) {
    let version = run(Command::new(find(folder, "ngx-kafka-spool")).arg("--version"));
    assert_eq!(version, Ok(format!("ngx-kafka-spool {VERSION}\n")));
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let library = find(folder, "resty").with_file_name("?.lua");
    let locations = format!(
        "listen 127.0.0.1:@PORT@;
         location /lua {{ content_by_lua_block {{
             ngx.print(assert(require('resty.kafka').cluster():send_sync('{topic}', 'from Lua')).offset)
         }} }}
         location /status {{ kafka_topic off; kafka_status; }}"
    );
    let example = fs::read_to_string(example)
        .unwrap()
        .replace("127.0.0.1:9092", &kafka.brokers())
        .replace("access-log", &topic)
        .replace("listen 8080;", &locations);
    let mut nginx = Setup::new(format!("lua_package_path '{};;'; {example}", library.display()))
        .with_module("ndk_http")
        .with_module("ngx_http_lua")
        .module(find(folder, "ngx_kafka_module.so"))
        .start();
    assert_eq!(nginx.get("/lua"), 200);
    let status = http::request(nginx.port, "GET /status", "", b"");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(status.text()).unwrap()["version"],
        VERSION
    );
    nginx.stop();
    let records = kafka.read(&topic);
    assert_eq!((records.len(), records[0].text()), (2, "from Lua"), "{records:?}");
    assert!(records[1].text().contains("/lua"), "{records:?}");
}

#[test]
fn the_module_needs_no_library_that_nginx_does_not_load() {
    let libraries = |binary: &Path| -> BTreeSet<String> {
        let list = run(Command::new("ldd").arg(binary)).unwrap();
        list.lines().map(|line| line.split_whitespace().next().unwrap().into()).collect()
    };
    let ours = libraries(&module_under_test().unwrap());
    let its = libraries(nginx_binary().as_ref());
    assert!(ours.is_subset(&its), "{ours:?} against {its:?}");
}

#[test]
fn what_is_installed_delivers() {
    require_kafka!();
    let folder = Folder::new("install");
    let said = run(&mut build_script(&folder, "install --destdir root")).unwrap();
    assert_delivers(&folder, &project_root().join("nginx-conf/access-log.conf"));
    if is_debians() {
        let line = folder.text("root/etc/nginx/modules-enabled/70-mod-http-kafka.conf");
        assert_eq!(line, "load_module /usr/lib/nginx/modules/ngx_kafka_module.so;\n");
        assert!(!folder.read("root/usr/local/share/lua/5.1/resty/kafka.lua").is_empty());
    } else {
        assert!(said.contains("load_module /"), "{said}");
    }
}

#[test]
fn installing_spares_another_lua_library_and_replaces_its_own() {
    let folder = Folder::new("install");
    let install = || run(&mut build_script(&folder, "install --destdir root --lua-dir /lua"));
    shell(&folder, "mkdir -p root/lua/resty/kafka; echo old >root/lua/resty/kafka/producer.lua")
        .unwrap();
    assert!(install().unwrap_err().contains("holds lua-resty-kafka"));
    assert_eq!(shell(&folder, "find root -type f -exec cat {} +").unwrap(), "old\n");
    shell(&folder, "rm -r root").unwrap();
    install().and_then(|_| install()).unwrap();
}

#[test]
fn both_packages_deliver_and_debians_follows_its_conventions() {
    require_kafka!();
    let tarball = Folder::new("tarball");
    let debian = Folder::new("debian");
    run(&mut build_script(&tarball, "package")).unwrap();
    let dist = project_root().join("target/dist").display().to_string();
    shell(&tarball, &format!("tar -xf '{dist}'/ngx_kafka-{VERSION}-*.tar.gz")).unwrap();
    assert_delivers(&tarball, &find(&tarball, "access-log.conf"));
    let notices = fs::read_to_string(find(&tarball, "THIRD-PARTY-LICENSES")).unwrap();
    assert!(["Apache License", "Yann Collet"].iter().all(|it| notices.contains(it)));
    if !is_debians() {
        return;
    }

    let package = format!("'{dist}'/libnginx-mod-http-kafka_{VERSION}_*.deb");
    shell(&debian, &format!("lintian --fail-on error,warning {package}")).unwrap();
    shell(&debian, &format!("dpkg-deb --raw-extract {package} root")).unwrap();
    assert_delivers(&debian, &find(&debian, "access-log.conf"));
    assert!(debian.text("root/DEBIAN/control").contains("Depends: nginx-abi-"));
    assert!(debian.text("root/DEBIAN/postinst").contains(":70-mod-http-kafka.conf"));
    for file in [
        "lib/nginx/modules/ngx_kafka_module.so",
        "share/nginx/modules-available/mod-http-kafka.conf",
        "share/lua/5.1/resty/kafka.lua",
    ] {
        assert!(!debian.read(&format!("root/usr/{file}")).is_empty(), "{file}");
    }
    // Its removal can then touch no spool.
    assert_eq!(
        shell(&debian, "ls root; grep -r /var root/DEBIAN || true").unwrap(),
        "DEBIAN\nusr\n"
    );
}

/// Writes a program `nginx` that gives this answer to `-V`, and has `signature` among its bytes.
fn pose_as_nginx(folder: &Folder, report: &str, signature: &str) {
    folder.write("report", report);
    folder.write("script", format!("#!/bin/sh\ncat \"${{0%/*}}/report\" >&2\n# {signature}"));
    // Written by this process, it could be busy in the child of another test's fork.
    shell(folder, "install script nginx").unwrap();
}

#[track_caller]
fn assert_refused(command: &mut Command, reason: &str) {
    let said = run(command.args(["--destdir", "root"])).unwrap_err();
    assert!(said.contains(reason), "{said}");
    assert!(!said.contains("Compiling") && !said.contains("Finished"), "{said}");
}

#[test]
fn a_mismatch_is_explained_before_compiling() {
    let folder = Folder::new("mismatch");
    let report = nginx_report();
    let release = report.split_whitespace().nth(2).unwrap();
    let binary = nginx_binary();
    let signature =
        shell(&folder, &format!("grep -aoE -m1 '8,4,8,[01]+' '{binary}' | head -1")).unwrap();
    let refuse = |report: &str, signature: &str, reason: &str| {
        pose_as_nginx(&folder, report, signature);
        assert_refused(&mut build_script(&folder, "install --nginx ./nginx"), reason);
    };

    for other in ["nginx/1.99.0", "openresty/1.22.1.1"] {
        let reason = format!("is {other}, but {} is the source of {release}", source());
        refuse(&report.replace(release, other), &signature, &reason);
    }
    refuse(&report.replace(release, "nginx/1.18.0"), &signature, "needs 1.22.0 or newer");
    refuse(
        &report.replace("with OpenSSL 3", "with OpenSSL 1"),
        &signature,
        "built with OpenSSL 1,",
    );
    refuse(&report, &signature.replace("8,4,8,0", "8,4,8,1"), "NGX_HAVE_KQUEUE: 1 in nginx, 0 in");
    refuse(&report, &signature.replace("8,4,8", "4,4,4"), "32-bit");
    refuse("Apache/2.4", "", "is not nginx");
    refuse(&format!("Angie version: Angie/1.13.0\n{report}"), &signature, "is Angie");
    let boring = "with OpenSSL 3.0.0 (compatible; BoringSSL) (running with OpenSSL 3";
    refuse(&report.replace("with OpenSSL 3", boring), &signature, "built with BoringSSL,");
    refuse(&report.replace("with OpenSSL 3", "with LibreSSL 3"), &signature, "with LibreSSL 3,");

    pose_as_nginx(&folder, &report, &signature);
    let mut without_source = build_script(&folder, "install --nginx ./nginx");
    assert_refused(without_source.env_remove("NGINX_SOURCE_DIR"), "add --nginx-source DIR");
    assert_refused(&mut build_script(&folder, "install --nginx-source ."), "is not nginx's source");
    assert_refused(&mut build_script(&folder, "install --prefix /x"), "unknown option --prefix");

    if is_debians() {
        let copy = format!("mkdir plain; cp -r '{}/src' plain", source());
        shell(&folder, &(copy + "; sed -i /pipeline/d plain/src/core/ngx_connection.h")).unwrap();
        let mut plain = build_script(&folder, "install --nginx-source plain");
        assert_refused(&mut plain, "whose patches change nginx's structures");
    }
}

#[test]
fn an_nginx_that_cannot_load_what_is_compiled_here_is_refused() {
    let folder = Folder::new("loader");
    let program =
        format!("#include <stdio.h>\nint main() {{ fputs({:?}, stderr); }}", nginx_report());
    folder.write("nginx.c", program);
    let install = || build_script(&folder, "install --nginx ./nginx");
    shell(&folder, "cc -static -o nginx nginx.c").unwrap();
    assert_refused(&mut install(), "is linked statically");

    let as_on_musl = "ln -s $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | tail -1) ld-musl.so.1
                      cc -Wl,--dynamic-linker=$PWD/ld-musl.so.1 -o nginx nginx.c";
    shell(&folder, as_on_musl).unwrap();
    assert_refused(&mut install(), "runs on ld-musl.so.1, but");
}

#[test]
fn a_system_without_bash_is_told_what_to_install() {
    let folder = Folder::new("alpine");
    let said = run(build_script(&folder, "install").env("PATH", folder.path())).unwrap_err();
    assert!(said.contains("apk add bash"), "{said}");
}

/// The script gets as far as comparing the configured headers, which a false signature then stops.
#[test]
fn freenginxs_name_and_an_rpms_options_are_understood() {
    let folder = Folder::new("vendors");
    let copy = format!("mkdir source; cp -r '{0}/src' '{0}/auto' source", source());
    shell(&folder, &copy).unwrap();
    folder.write(
        "source/src/core/nginx.h",
        "#define nginx_version 1027002\n#define NGINX_VERSION \"1.27.2\"\n\
         #define NGINX_NAME \"freenginx\"\n#define NGINX_VER NGINX_NAME \"/\" NGINX_VERSION\n",
    );
    let report = "nginx version: freenginx/1.27.2\nconfigure arguments: \
        --with-cc-opt='-specs=/absent/hardened-cc1 -specs=/absent/annobin-cc1 -DKEPT=1' \
        --with-ld-opt='-Wl,-z,relro -specs=/absent/hardened-ld -Wl,-dT,/absent/note.ld -Wl,-E'\n";
    pose_as_nginx(&folder, report, "4,4,4,0000000000000000000000000000000000");
    let arguments = "install --nginx ./nginx --nginx-source source";
    let said = run(&mut build_script(&folder, arguments)).unwrap_err();

    let copy =
        said.lines().find_map(|line| line.strip_prefix("==> configuring ")?.rsplit_once(" in "));
    let copy = Path::new(copy.expect(&said).1);
    let rules = fs::read_to_string(copy.join("objs/Makefile")).unwrap_or_default();
    fs::remove_dir_all(copy).unwrap();
    assert!(said.contains("32-bit") && rules.contains("-DKEPT=1"), "{said}");
}

#[test]
fn nothing_is_installed_if_a_worker_cannot_run_with_the_module() {
    let folder = Folder::new("trial");
    // Of nginx's modules only ours asks a worker for an eventfd with this flag.
    let launcher = folder.preload(
        "#include <signal.h>
         #include <sys/eventfd.h>
         #include <sys/syscall.h>
         #include <unistd.h>
         int eventfd(unsigned count, int flags) {
             if (flags & EFD_NONBLOCK) raise(SIGKILL);
             return syscall(SYS_eventfd2, count, flags);
         }",
    );
    folder.write(
        "script",
        format!("#!/bin/sh\nexec {} {} \"$@\"", launcher.join(" "), nginx_binary()),
    );
    shell(&folder, "install script nginx").unwrap();
    let said =
        run(&mut build_script(&folder, "install --nginx ./nginx --destdir root")).unwrap_err();
    assert!(said.contains("cannot run a worker with the module"), "{said}");
    assert!(said.contains("exited on signal 9") && !folder.path().join("root").exists(), "{said}");
}

fn source() -> String {
    env::var("NGINX_SOURCE_DIR").expect("./build.sh test sets NGINX_SOURCE_DIR")
}

#[test]
fn the_source_of_the_same_release_is_downloaded() {
    let folder = Folder::new("download");
    pose_as_nginx(&folder, "nginx version: openresty/1.99.0.1\n", "");
    let download = || {
        let mut command = build_script(&folder, "install --nginx ./nginx --nginx-source download");
        command
            .env("NGINX_DOWNLOADS", format!("file://{}", folder.path().display()))
            .env("NGX_KAFKA_CACHE", folder.path().join("cache"));
        command
    };
    assert_refused(&mut download(), "could not download");
    // It is of another release, so that the script stops once it has looked inside.
    let archive = format!(
        "mkdir -p top/bundle/nginx-1.99.0; cp -r '{}/src' top/bundle/nginx-1.99.0
         tar -czf openresty-1.99.0.1.tar.gz top",
        source()
    );
    shell(&folder, &archive).unwrap();
    assert_refused(
        &mut download(),
        "cache/openresty-1.99.0.1/bundle/nginx-1.99.0 is the source of",
    );
}

#[test]
fn only_permissive_licences_are_allowed() {
    let folder = Folder::new("licences");
    let script = project_root().join("scripts/licences.sh");
    let is_allowed = |licence: &&str| {
        shell(&folder, &format!("source {script:?}; licence_is_allowed '{licence}'")).is_ok()
    };
    let allowed = ["MIT", "MIT/GPL-2.0", "GPL-3.0 OR MIT", "(MIT OR GPL-3.0) AND Zlib"];
    let refused = ["", "GPL-3.0", "MIT AND GPL-3.0", "(MIT OR ISC) AND SSPL-1.0", "MIT WITH Other"];
    assert_eq!(allowed.into_iter().chain(refused).filter(is_allowed).collect::<Vec<_>>(), allowed);
}
