//! Builds and reads `bench/turns.c`, a meter of the CPU time that each turn of an event loop takes.

use std::cell::Cell;

use ngx_kafka_tests::{Folder, Setup};

pub struct Meter {
    folder: Folder,
    /// Earlier laps have read the notes up to here.
    offset: Cell<usize>,
}

impl Meter {
    /// Returns the setup with the meter in each of its processes.
    pub fn attach(setup: Setup) -> (Setup, Self) {
        let folder = Folder::new("turns");
        (
            setup.under(&folder.preload(include_str!("../turns.c"))),
            Self { folder, offset: Cell::new(0) },
        )
    }

    /// Returns the milliseconds of the longest turn since the last lap.
    pub fn lap(&self) -> f64 {
        let text = self.folder.text("turns");
        // The last line may be only half written.
        let end = text.rfind('\n').map_or(0, |at| at + 1);
        let turns = text[self.offset.replace(end)..end].lines().map(|it| it.parse().unwrap());
        turns.fold(0.0, f64::max) / 1000.0
    }
}
