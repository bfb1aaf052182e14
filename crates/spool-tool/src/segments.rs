//! Reads the files of a directory, oldest first, and names what is wrong with them.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ngx_kafka_spool::{Directory, Disk, Name, Run, SegmentReader};

use crate::warn;

pub struct Segments {
    path: PathBuf,
    has_problems: bool,
}

pub struct Segment {
    pub name: Name,
    pub reader: SegmentReader<File>,
}

impl Segments {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), has_problems: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_problems(&self) -> bool {
        self.has_problems
    }

    pub fn report(&mut self, name: Name, problem: impl Display) {
        self.has_problems = true;
        warn(format_args!("{} {problem}", name.text()));
    }

    /// Names the directory in an error.
    pub fn explain(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("{:?}: {error}", self.path))
    }

    /// Drafts are left out, since they hold nothing that a segment does not.
    pub fn names(&self) -> io::Result<Vec<Name>> {
        let mut texts =
            Directory::new(self.path.clone(), b"").list().map_err(|it| self.explain(it))?;
        texts.sort_unstable();
        let mut names = Vec::new();
        for text in texts {
            match Name::parse(&text) {
                Some(name) => names.extend((!name.is_draft).then_some(name)),
                None => warn(format_args!("{text:?} is not a spool file, and is left alone")),
            }
        }
        Ok(names)
    }

    /// Returns `None`, having said why, if it cannot be read as a segment.
    pub fn open(&mut self, name: Name) -> Option<Segment> {
        let text = name.text();
        let file = open_plain_file(&self.path.join(&text));
        match file.and_then(|file| SegmentReader::open(&text, file)) {
            Ok(Ok(reader)) => return Some(Segment { name, reader }),
            Ok(Err(why)) => self.report(name, why),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                warn(format_args!("{text} has just been replayed or renamed, and is left out"));
            }
            Err(error) => self.report(name, format_args!("cannot be read: {error}")),
        }
        None
    }

    /// Shows `visit` the records that wait, of one topic or of all.
    pub fn for_each_run(
        &mut self,
        topic: Option<&str>,
        mut visit: impl FnMut(&Run) -> io::Result<()>,
    ) -> io::Result<()> {
        for name in self.names()? {
            let Some(segment) = self.open(name) else { continue };
            let mut unreadable = 0;
            for entry in segment.reader.entries() {
                if topic.is_some_and(|topic| topic.as_bytes() != entry.destination.topic) {
                    continue;
                }
                match segment.reader.load(entry) {
                    Ok(run) => {
                        unreadable += entry.records - run.as_ref().map_or(0, |run| run.records);
                        run.iter().try_for_each(&mut visit)?;
                    }
                    Err(error) => self.report(name, format_args!("cannot be read: {error}")),
                }
            }
            if let Some(damage) = segment.describe_damage(unreadable) {
                self.report(name, damage);
            }
        }
        Ok(())
    }
}

impl Segment {
    /// So many of its entries' records have proved `unreadable`. The text follows the file's name.
    pub fn describe_damage(&self, unreadable: usize) -> Option<String> {
        let lost = unreadable + self.reader.missing();
        let state = match self.reader.damage() {
            Some(at) => format!("is cut short or damaged at byte {at}"),
            None if lost > 0 => "is damaged".into(),
            None => return None,
        };
        Some(format!("{state}: {lost} records cannot be read"))
    }
}

/// The directory is the workers', so root must not follow a link in it or wait on a pipe.
fn open_plain_file(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is no plain file")) }
}
