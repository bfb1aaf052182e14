//! Ports, folders, names and waiting.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use crate::listener::Listener;

/// Only a failing test waits this long. `PATIENCE=seconds` makes it fail sooner.
pub(crate) fn patience() -> Duration {
    Duration::from_secs(env::var("PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()))
}

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Returns a name that no other test has.
pub fn unique(prefix: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Returns a port that stays ours while nothing listens on it: it lies below those that the kernel
/// hands to clients, and an abstract socket keeps other test runs off it.
pub fn free_port() -> u16 {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

    let claim = |port: u16| {
        let name = SocketAddr::from_abstract_name(format!("ngx-kafka-port-{port}")).ok()?;
        CLAIMS.lock().unwrap().push(UnixDatagram::bind_addr(&name).ok()?);
        Listener::bind(port).ok().map(|_| port)
    };
    (21_000..32_000).find_map(claim).expect("a free port")
}

/// A temporary folder. That of a failed test is kept.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(purpose: &str) -> Self {
        let path = env::temp_dir().join(unique(&format!("ngx-kafka-{purpose}")));
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// Returns no bytes when the file is missing.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name)).into()
    }

    /// Compiles C, in which `FOLDER` is this folder's path. Returns a launcher that preloads it.
    pub fn preload(&self, source: &str) -> [String; 2] {
        let source = self.write("preload.c", source);
        let library = self.0.join("preload.so");
        let mut compiler = process::Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", &format!("-DFOLDER={:?}", self.0), "-o"])
            .args([&library, &source]);
        assert!(compiler.status().unwrap().success());
        ["env".into(), format!("LD_PRELOAD={}", library.display())]
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.0.join(name)).unwrap();
    }

    pub fn append(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.0.join(name)).unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("kept {}", self.0.display());
        } else {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}
