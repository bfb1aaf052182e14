//! A private nginx with the module loaded.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use crate::listener::Listener;
use crate::process::{self, Process, SIGHUP, SIGKILL, SIGQUIT, SIGTERM, SIGUSR2};
use crate::{Folder, Status, confinement, free_port, http, project_root, wait_for, wait_until};

const CHECK_FAILED: &str = "check failed";
const STATUS_SERVER: &str = "server {
    listen 127.0.0.1:@PORT@; server_name status; kafka_topic off; access_log off;
    location /json { kafka_status; } location /prometheus { kafka_status prometheus; }
}";

/// In `http` and `main`, `@PORT@` stands for nginx's port and `@FOLDER@` for its prefix.
pub struct Setup {
    http: String,
    main: String,
    events: String,
    workers: usize,
    modules: String,
    later_modules: String,
    module: Option<PathBuf>,
    binary: String,
    has_http: bool,
    has_status: bool,
    is_daemon: bool,
    user: &'static str,
    log_level: &'static str,
    launcher: Vec<String>,
    environment: Vec<(String, String)>,
    folder: Folder,
    port: u16,
}

pub struct Nginx {
    pub port: u16,
    // It stops before its folder goes.
    process: Process,
    setup: Setup,
    last_signal: i32,
    kills: usize,
}

impl Setup {
    pub fn new(http: impl Into<String>) -> Self {
        Self {
            http: http.into(),
            main: String::new(),
            events: String::new(),
            workers: 1,
            modules: String::new(),
            later_modules: String::new(),
            module: module_under_test(),
            binary: nginx_binary(),
            has_http: true,
            has_status: false,
            is_daemon: false,
            user: "root",
            log_level: "notice",
            launcher: Vec::new(),
            environment: Vec::new(),
            folder: Folder::new("nginx"),
            port: free_port(),
        }
    }

    /// It comes with a server that answers everything with 204.
    pub fn serving(http: impl AsRef<str>) -> Self {
        Self::new(format!("{}\nserver {{ listen 127.0.0.1:@PORT@; return 204; }}", http.as_ref()))
    }

    /// With 0, there is no master process.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    pub fn main(self, directives: &str) -> Self {
        Self { main: directives.into(), ..self }
    }

    pub fn events(self, directives: &str) -> Self {
        Self { events: directives.into(), ..self }
    }

    pub fn log_level(self, log_level: &'static str) -> Self {
        Self { log_level, ..self }
    }

    /// Loads one of the modules that came with this nginx, unless it is built in.
    pub fn with_module(mut self, name: &str) -> Self {
        self.modules += &load_module(name);
        self
    }

    /// Does the same, but after ours.
    pub fn with_later_module(mut self, name: &str) -> Self {
        self.later_modules += &load_module(name);
        self
    }

    pub fn without_http(self) -> Self {
        Self { has_http: false, ..self }
    }

    /// Runs the workers as this user, if the tests are root's.
    pub fn user(self, user: &'static str) -> Self {
        Self { user, ..self }
    }

    /// nginx refuses a binary upgrade while it has its first parent.
    pub fn upgradable(self) -> Self {
        Self { is_daemon: true, ..self }
    }

    /// [`Nginx::status`] and [`Nginx::metrics`] need this.
    pub fn with_status(self) -> Self {
        Self { has_status: true, ..self }
    }

    pub fn without_module(self) -> Self {
        Self { module: None, ..self }
    }

    /// Loads another copy of our module.
    pub fn module(self, path: PathBuf) -> Self {
        Self { module: Some(path), ..self }
    }

    /// Runs another nginx than the one under test.
    pub fn binary(self, path: &Path) -> Self {
        Self { binary: path.display().to_string(), ..self }
    }

    /// The launcher is a command that runs nginx, given as its last arguments.
    pub fn under(self, launcher: &[impl AsRef<str>]) -> Self {
        Self { launcher: launcher.iter().map(|word| self.expand(word.as_ref())).collect(), ..self }
    }

    /// Sets one of the master's environment variables.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), self.expand(value)));
        self
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.folder.write(name, contents);
        self
    }

    /// Runs `nginx -t`, and returns what it printed. The `http` text is the file `http.conf`.
    pub fn test(&self) -> Result<String, String> {
        let output = self.command().arg("-t").output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr).into();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    pub fn start(self) -> Nginx {
        let mut nginx =
            Nginx { port: self.port, process: self.spawn(), setup: self, last_signal: 0, kills: 0 };
        nginx.wait_until_started();
        nginx
    }

    fn spawn(&self) -> Process {
        let mut command = self.command();
        if confinement::is_needed(&format!("{} {}", self.http, self.main)) {
            assert!(self.launcher.is_empty(), "a launcher could undo the confinement");
            confinement::keep_on_loopback(&mut command);
        }
        // A worker that outlives a crashed master must not keep the test runner's output open.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.folder.append("error.log"));
        process::adopt_orphans();
        let mut first = Process::start(command, SIGTERM);
        if !self.is_daemon {
            return first;
        }
        first.wait();
        first
            .successor(wait_for("the daemon", || self.folder.text("nginx.pid").trim().parse().ok()))
    }

    fn command(&self) -> Command {
        self.write_configuration();
        let words: Vec<_> = self.launcher.iter().chain([&self.binary]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg("-p").arg(self.folder.path()).args([
            "-c",
            "nginx.conf",
            "-e",
            "stderr",
        ]);
        command.env_remove("NGINX");
        confinement::redirect(&mut command);
        command.envs(self.environment.iter().cloned());
        command
    }

    fn write_configuration(&self) {
        let Self { modules, later_modules, main, events, log_level, workers, .. } = self;
        let load =
            self.module.as_ref().map_or(String::new(), |path| format!("load_module {path:?};"));
        let user = if process::is_root() { format!("user {};", self.user) } else { String::new() };
        let method = env::var("NGINX_EVENTS").map_or(String::new(), |name| format!("use {name};"));
        let daemon = if self.is_daemon { "on" } else { "off" };
        let status = if self.has_status { STATUS_SERVER } else { "" };
        let processes = match workers {
            0 => "master_process off;".into(),
            _ => format!("worker_processes {workers};"),
        };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path temp;")).join(" ");
        // nginx's default log is outside the prefix. `off` would cancel a log beside it.
        let is_outermost =
            |at| self.http[..at].matches('{').count() == self.http[..at].matches('}').count();
        let has_log = self.http.match_indices("access_log").any(|(at, _)| is_outermost(at));
        let quiet = if has_log { "" } else { "access_log off;" };
        let http = format!(
            "http {{ {temporary} {quiet} keepalive_requests 100000000; include http.conf; {status} }}"
        );
        let http = if self.has_http { &http } else { "" };
        let text = format!(
            "{modules}{load}\n{later_modules}{main}\n{user} {processes} daemon {daemon}; pid nginx.pid; error_log error.log {log_level};\n\
             events {{ {method} {events} }}\n\
             {http}\n"
        );
        self.folder.write("nginx.conf", self.expand(&text));
        self.folder.write("http.conf", self.expand(&self.http));
    }

    fn expand(&self, text: &str) -> String {
        text.replace("@PORT@", &self.port.to_string())
            .replace("@FOLDER@", self.folder.path().to_str().unwrap())
    }
}

/// Returns its whole path, which a binary upgrade needs.
pub fn nginx_binary() -> String {
    let on_path = || {
        env::split_paths(&env::var_os("PATH")?).map(|it| it.join("nginx")).find(|it| it.exists())
    };
    env::var("NGINX").unwrap_or_else(|_| on_path().expect("nginx").display().to_string())
}

/// Returns `None` when the module is linked into nginx.
pub fn module_under_test() -> Option<PathBuf> {
    match env::var_os("NGX_KAFKA_MODULE") {
        Some(path) if path == "built-in" => None,
        Some(path) => Some(path.into()),
        None => Some(project_root().join("target/ngx_kafka_module.so")),
    }
}

fn load_module(name: &str) -> String {
    let folder = env::var("NGINX_MODULES").unwrap_or("/usr/lib/nginx/modules".into());
    let path = format!("{folder}/{name}_module.so");
    let exists = Path::new(&path).exists();
    if exists { format!("load_module {path:?};\n") } else { String::new() }
}

impl Nginx {
    pub fn folder(&self) -> &Folder {
        &self.setup.folder
    }

    /// They include old ones that are still exiting.
    pub fn workers(&self) -> Vec<u32> {
        self.process.children()
    }

    /// Returns the status.
    pub fn get(&self, target: &str) -> u16 {
        http::Client::new(self.port).get(target)
    }

    pub fn master(&self) -> u32 {
        self.process.id()
    }

    pub fn status(&self, cluster: &str) -> Status {
        let mut all: serde_json::Value = serde_json::from_str(&self.read_status("json")).unwrap();
        Status(all["clusters"][cluster].take())
    }

    pub fn metrics(&self) -> String {
        self.read_status("prometheus")
    }

    /// Waits until the cluster `default` has these counts, and its counts balance.
    #[track_caller]
    pub fn wait_for_counts(&self, counts: &[(&str, usize)]) -> Status {
        let mut last = Last(String::new());
        wait_for(&format!("{counts:?}"), || {
            let status = self.status("default");
            last.0 = status.0.to_string();
            (status.is_balanced() && counts.iter().all(|(name, count)| status.get(name) == *count))
                .then_some(status)
        })
    }

    fn read_status(&self, style: &str) -> String {
        // A worker that is exiting may close the connection.
        wait_for("the status", || {
            let request = format!("GET /{style} HTTP/1.0\r\nHost: status\r\n\r\n");
            let response = http::send_raw(self.port, request.as_bytes());
            Some(http::Response::read(&mut &response[..]).ok()?.text().into())
        })
    }

    /// Returns once it has stopped. Until then it could be the one worker that is woken for a new
    /// connection, which the others would never hear of.
    pub fn freeze_worker(&self, id: u32) {
        self.process.signal_child(id, libc::SIGSTOP);
        wait_until("the worker to stop", || process::is_stopped(id));
    }

    /// Returns once it has gone.
    pub fn kill_worker(&mut self, id: u32) {
        self.kills += 1;
        self.process.signal_child(id, SIGKILL);
        wait_until("the worker to die", || !self.workers().contains(&id));
    }

    /// Kills the master and its workers, with no chance to do anything.
    pub fn kill_all(&mut self) {
        self.process.signal(process::SIGSTOP);
        self.workers().into_iter().for_each(|id| self.process.signal_child(id, SIGKILL));
        self.signal(SIGKILL);
        self.wait();
        self.folder().remove("nginx.pid");
        wait_until("the port to be free", || Listener::bind(self.port).is_ok());
    }

    /// Starts nginx in the same folder, once it has exited.
    pub fn start_again(&mut self) {
        self.process = self.setup.spawn();
        self.wait_until_started();
    }

    /// Starts a new master beside the old one, and then stops that gracefully.
    pub fn upgrade(&mut self) {
        let successor = self.start_new_binary();
        self.stop();
        self.process = successor;
    }

    /// Returns the new master.
    pub fn start_new_binary(&mut self) -> Process {
        self.signal(SIGUSR2);
        let new = wait_for("the new master", || {
            self.folder().text("nginx.pid").trim().parse().ok().filter(|&id| id != self.master())
        });
        let successor = self.process.successor(new);
        wait_until("its workers", || successor.children().len() >= self.setup.workers);
        successor
    }

    fn wait_until_started(&mut self) {
        wait_until("nginx to start", || {
            assert!(self.process.is_running(), "nginx exited");
            !self.folder().read("nginx.pid").is_empty()
                && self.workers().len() >= self.setup.workers
        });
    }

    pub fn log(&self) -> String {
        self.folder().text("error.log")
    }

    pub fn log_lines(&self, containing: &str) -> Vec<String> {
        self.log().lines().filter(|line| line.contains(containing)).map(String::from).collect()
    }

    /// The check at start names many of the same faults as a producer, and sooner. So its lines count
    /// only where `text` asks for them.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let is_meant = |line: &String| text.contains(CHECK_FAILED) || !line.contains(CHECK_FAILED);
        wait_for(&format!("{text:?} in the error log"), || {
            self.log_lines(text).into_iter().find(is_meant)
        })
    }

    /// Returns how many records the log says were dropped for `reason`.
    pub fn dropped(&self, reason: &str) -> usize {
        let count = |line: &String| {
            line.split_once(": dropped ")?.1.split(' ').next()?.parse::<usize>().ok()
        };
        self.log_lines(&format!("({reason})")).iter().filter_map(count).sum()
    }

    /// Returns once the old workers have been told to exit, and have heard it.
    pub fn reload(&mut self) {
        let told = |nginx: &Self| nginx.log_lines("gracefully shutting down").len();
        let expected = told(self) + self.setup.workers;
        self.process.signal(SIGHUP);
        wait_until("the reload", || told(self) >= expected);
    }

    /// It takes effect at the next [`reconfigure`](Self::reconfigure).
    pub fn set_workers(&mut self, workers: usize) {
        self.setup.workers = workers;
    }

    /// Asks for a reload with other contents of `http`.
    pub fn reconfigure(&mut self, http: &str) {
        let was_confined = confinement::is_needed(&self.setup.http);
        assert!(
            was_confined || !confinement::is_needed(http),
            "it was started without confinement"
        );
        self.setup.http = http.into();
        self.setup.write_configuration();
        self.process.signal(SIGHUP);
    }

    /// Reloads with other `load_module` lines and contents of `http`, and waits for the old workers
    /// to go. `others` came with nginx, and are loaded before ours.
    pub fn reload_with_modules(&mut self, others: &[&str], has_ours: bool, http: &str) {
        self.setup.modules = others.iter().map(|name| load_module(name)).collect();
        self.setup.module = module_under_test().filter(|_| has_ours);
        let old = self.workers();
        self.reconfigure(http);
        wait_until("the old workers to go", || self.workers().iter().all(|id| !old.contains(id)));
    }

    pub fn signal(&mut self, signal: i32) {
        self.last_signal = signal;
        self.process.signal(signal);
    }

    /// Waits until it has exited on the last signal.
    pub fn wait(&mut self) {
        wait_until("nginx to exit", || {
            // Without a master, nginx sleeps through a signal that comes just before it waits.
            if self.setup.workers == 0 {
                self.process.signal(self.last_signal);
            }
            !self.process.is_running()
        });
    }

    /// Stops gracefully.
    pub fn stop(&mut self) {
        self.signal(SIGQUIT);
        self.wait();
    }
}

/// It is shown if the test fails.
struct Last(String);

impl Drop for Last {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("last seen: {}", self.0);
        }
    }
}

/// Every test also shows that nginx had nothing grave to say.
impl Drop for Nginx {
    fn drop(&mut self) {
        self.signal(SIGTERM);
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            return eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
        self.wait();
        let mut grave = ["[alert]", "[crit]", "panicked"].map(|word| self.log_lines(word)).concat();
        let kills = grave.extract_if(.., |line| line.ends_with("exited on signal 9")).count();
        assert!(grave.is_empty() && kills <= self.kills, "{kills} kills, and {grave:?}");
    }
}
