//! Runs nginx under callgrind, and reads the profile.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;

use crate::{Folder, Nginx, Setup};

pub struct Profile(String);

/// nginx runs as one process, which is profiled from start to exit.
pub fn profiled(setup: Setup, options: &[&str]) -> Setup {
    let launcher = ["valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=@FOLDER@/profile"];
    setup.workers(0).under(&[&launcher, options, &["--compress-strings=no"]].concat())
}

impl Profile {
    /// Stops nginx, which is when the profile is written.
    pub fn of(nginx: &mut Nginx) -> Self {
        nginx.stop();
        Self(nginx.folder().text("profile"))
    }

    /// Profiles another program, which `command` runs to its end.
    pub fn of_command(options: &[&str], command: &[&OsStr]) -> Self {
        let folder = Folder::new("callgrind");
        let output = format!("--callgrind-out-file={}/profile", folder.path().display());
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["-q", "--tool=callgrind", &output]).args(options).args(command);
        assert!(valgrind.status().unwrap().success());
        Self(folder.text("profile"))
    }

    pub fn instructions(&self) -> u64 {
        self.0.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap().parse().unwrap()
    }

    /// Leaves out what ran in other binaries than the one whose path contains `name`.
    pub fn instructions_in(&self, name: &str) -> u64 {
        self.costs().into_iter().filter(|it| it.0.contains(name)).map(|it| it.2).sum()
    }

    /// Returns the functions that ran instructions of their own, each after its binary's path.
    pub fn functions(&self) -> BTreeSet<(&str, &str)> {
        self.costs().into_iter().filter(|it| it.2 > 0).map(|it| (it.0, it.1)).collect()
    }

    /// Returns the binary, the function and the instructions of each line that has its own.
    fn costs(&self) -> Vec<(&str, &str, u64)> {
        let mut found = Vec::new();
        let mut binary = "";
        let mut function = "";
        let mut lines = self.0.lines();
        while let Some(line) = lines.next() {
            match line.split_once('=') {
                Some(("ob", path)) => binary = path,
                Some(("fn", name)) => function = name,
                // The next line is the callee's cost.
                Some(("calls", _)) => _ = lines.next(),
                None if !line.contains(':') => {
                    let count = line.split(' ').nth(1).and_then(|it| it.parse().ok());
                    found.extend(count.map(|count| (binary, function, count)));
                }
                _ => {}
            }
        }
        found
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}
