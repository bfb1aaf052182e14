//! `retarget` and `purge`.
//!
//! A file is replaced in one step, by a draft that is whole and synced. So after a kill or a loss of
//! power each record is there once, changed or not, and the same command finishes the work.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use ngx_kafka_spool::{Directory, Name, Run};

use crate::segments::{Segment, Segments};
use crate::warn;

pub struct Edit {
    pub topic: String,
    /// Without one, the topic's records are deleted.
    pub target: Option<String>,
    pub is_dry_run: bool,
    pub drops_damaged: bool,
}

impl Edit {
    pub fn run(&self, segments: &mut Segments, out: &mut impl Write) -> io::Result<()> {
        let mut directory = Directory::new(segments.path().into(), b"");
        if !directory.is_spool().map_err(|error| segments.explain(error))? {
            return Err(segments.explain(io::Error::other("it is not the directory of a spool")));
        }
        let is_free = if self.is_dry_run { directory.is_unused() } else { directory.enter_alone() };
        if !is_free.map_err(|error| segments.explain(error))? {
            let text = "a running nginx, or another run of this program, holds it: stop that first";
            return Err(segments.explain(io::Error::other(text)));
        }

        let mut records = 0;
        let mut files = 0;
        for name in segments.names()? {
            let Some(segment) = segments.open(name) else { continue };
            match self.change(&segment, segments.path()) {
                Ok(changed) => {
                    records += changed;
                    files += usize::from(changed > 0);
                }
                Err(error) => segments.report(name, error),
            }
        }

        let would = if self.is_dry_run { "would have " } else { "" };
        let (verb, target) = match &self.target {
            Some(target) => ("retargeted", format!(" to \"{target}\"")),
            None => ("purged", String::new()),
        };
        let topic = &self.topic;
        writeln!(out, "{would}{verb} {records} records of \"{topic}\"{target}, in {files} files")
    }

    /// Returns how many of the file's records are changed. An error follows the file's name.
    fn change(&self, segment: &Segment, directory: &Path) -> Result<usize, String> {
        let Segment { name, reader } = segment;
        if !reader.entries().iter().any(|entry| entry.destination.topic == self.topic.as_bytes()) {
            return Ok(0);
        }
        let mut changed = 0;
        let mut unreadable: usize = reader.entries().iter().map(|entry| entry.records).sum();
        let edit = |run: Run| {
            unreadable -= run.records;
            if run.destination.topic != self.topic.as_bytes() {
                return Some(run);
            }
            changed += run.records;
            self.target.as_ref().map(|target| run.retargeted(target.as_bytes()))
        };
        let contents = reader.rewrite(edit).map_err(|error| format!("cannot be read: {error}"))?;
        match segment.describe_damage(unreadable) {
            Some(damage) if self.drops_damaged => warn(format_args!("{} {damage}", name.text())),
            Some(damage) => return Err(format!("{damage}, so only --drop-damaged changes it")),
            None => {}
        }
        if !self.is_dry_run {
            replace(directory, *name, contents.as_deref())
                .map_err(|error| format!("cannot be replaced: {error}"))?;
        }
        Ok(changed)
    }
}

/// Without `contents`, the file is removed.
fn replace(directory: &Path, name: Name, contents: Option<&[u8]>) -> io::Result<()> {
    let path = directory.join(name.text());
    let draft = directory.join(Name { is_draft: true, ..name }.text());
    // A run that was killed may have left it.
    match fs::remove_file(&draft) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    match contents {
        Some(contents) => write_draft(&draft, contents, &path)
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?,
        None => fs::remove_file(&path)?,
    }
    File::open(directory)?.sync_all()
}

fn write_draft(draft: &Path, contents: &[u8], original: &Path) -> io::Result<()> {
    let original = fs::symlink_metadata(original)?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
    // The workers could not read a file that is root's.
    if file.metadata()?.uid() != original.uid() {
        fchown(&file, Some(original.uid()), Some(original.gid()))?;
    }
    file.write_all(contents)?;
    file.sync_all()
}
