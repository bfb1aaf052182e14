//! Runs nginx under callgrind, and reads the profile.

use crate::{Nginx, Setup};

pub struct Profile(String);

/// One process, profiled from start to exit.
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

    /// `Ir` is instructions.
    pub fn total(&self, event: &str) -> u64 {
        let line = |name| {
            self.0.lines().find_map(|line| line.strip_prefix(name)).unwrap().split_whitespace()
        };
        let column = line("events:").position(|name| name == event).unwrap();
        line("totals:").nth(column).map_or(0, |count| count.parse().unwrap())
    }

    /// The functions in which anything was counted.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        let has_cost = |line: &str| {
            let mut fields = line.split(' ');
            let is_cost = fields.next().is_some_and(|position| !position.contains(['=', ':']));
            is_cost && fields.any(|count| count != "0")
        };
        let sections = self.0.split("\nfn=").skip(1).filter_map(|section| section.split_once('\n'));
        sections.filter(move |(_, body)| body.lines().any(has_cost)).map(|(name, _)| name)
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}
