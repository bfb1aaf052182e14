//! Child processes that do not outlive the tests, and what /proc says about them.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

pub use libc::{SIGCONT, SIGHUP, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR2};

use crate::wait_until;

pub struct Process {
    id: u32,
    has_exited: bool,
    stop_signal: i32,
    /// It is kept for its pipes.
    _child: Option<Child>,
}

type Order = (Command, mpsc::Sender<io::Result<Child>>);

/// The kernel ties a child's fate to the thread that started it, so one thread starts them all.
static STARTER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (sender, orders) = mpsc::channel::<Order>();
    thread::spawn(|| {
        orders.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn())))
    });
    sender
});

impl Process {
    /// `stop_signal` ends it when it is dropped, and when this process dies.
    pub fn start(mut command: Command, stop_signal: i32) -> Self {
        let name = command.get_program().to_owned();
        // SAFETY: `prctl` is safe to call between fork and exec.
        unsafe {
            command.process_group(0).pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, stop_signal);
                Ok(())
            })
        };
        let (reply, child) = mpsc::channel();
        STARTER.send((command, reply)).unwrap();
        let child = child.recv().unwrap().unwrap_or_else(|error| panic!("{name:?}: {error}"));
        Self { id: child.id(), has_exited: false, stop_signal, _child: Some(child) }
    }

    /// Returns a descendant of this one, which [becomes ours](adopt_orphans) when its parent exits.
    pub fn successor(&self, id: u32) -> Self {
        Self { id, has_exited: false, stop_signal: self.stop_signal, _child: None }
    }

    pub fn signal_child(&self, id: u32, signal: i32) {
        if self.children().contains(&id) {
            // SAFETY: takes no pointers.
            unsafe { libc::kill(id as i32, signal) };
        }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn signal(&mut self, signal: i32) {
        if self.is_running() {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.id() as i32, signal) };
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.reap(libc::WNOHANG);
        !self.has_exited
    }

    fn reap(&mut self, options: i32) {
        // SAFETY: the status may be null.
        self.has_exited = self.has_exited
            || unsafe { libc::waitpid(self.id as i32, std::ptr::null_mut(), options) }
                == self.id as i32;
    }

    pub fn wait(&mut self) {
        wait_until("a process to exit", || !self.is_running());
    }

    pub fn children(&self) -> Vec<u32> {
        let ids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        ids.filter(|&id| stat(id, 4) == Some(self.id().into())).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.stop_signal);
        self.reap(0);
    }
}

pub(crate) fn adopt_orphans() {
    // SAFETY: takes no pointers.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
}

pub fn is_root() -> bool {
    // SAFETY: has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// It is for what all tests share. A static's value would never be dropped.
pub(crate) fn keep_until_exit(value: impl Send + 'static) {
    static KEPT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
    extern "C" fn release() {
        KEPT.lock().unwrap().pop();
    }
    KEPT.lock().unwrap().push(Box::new(value));
    // SAFETY: the callback is a plain function.
    unsafe { libc::atexit(release) };
}

/// From now on, an interrupt or a termination only sets the flag.
pub fn catch_interrupts() -> &'static AtomicBool {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, SIGTERM, SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as usize) };
    }
    &INTERRUPTED
}

/// Returns a numeric line of `/proc/ID/status`. Sizes are in kB.
pub fn status(id: u32, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

pub fn is_stopped(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|text| text.contains("State:\tT"))
}

/// Returns their links in `/proc`.
pub fn descriptors(id: u32) -> Vec<std::path::PathBuf> {
    fs::read_dir(format!("/proc/{id}/fd")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Counts its descriptors of files whose names contain `text`. A socket's begins with `socket:`.
pub fn count_open(id: u32, text: &str) -> usize {
    let names = descriptors(id).into_iter().filter_map(|link| link.read_link().ok());
    names.filter(|name| name.to_string_lossy().contains(text)).count()
}

pub fn cpu_time(id: u32) -> Duration {
    // Linux reports in ticks of 10 ms on every architecture.
    Duration::from_millis(10 * (stat(id, 14).unwrap() + stat(id, 15).unwrap()))
}

/// Returns a field of `/proc/ID/stat`, numbered as in the manual.
fn stat(id: u32, field: usize) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    text.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()
}
