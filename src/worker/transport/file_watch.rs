//! Reads files again just before what they hold is used, so an idle worker never touches them.

use std::path::{Path, PathBuf};
use std::task::{Poll, ready};

use ngx_kafka_client::{Credential, Millis, Secret};
use ngx_kafka_credentials::Rotation;
use ngx_kafka_recovery::BlockingTask;

use super::services::Services;
use crate::config::secret_files::{Files, PasswordFiles};
use crate::config::secrets;

/// Connections that are opened within this time share one reading.
const SHARED_FOR: Millis = 200;
/// A reading that takes longer, as on a network's disk that hangs, is not waited for.
const LONGEST_WAIT: Millis = 500;

pub struct FileWatch<T> {
    files: T,
    reading: Option<BlockingTask<T>>,
    /// The latest reading began then.
    started_at: Option<Millis>,
    /// It was logged last, and is not repeated.
    complaint: String,
}

/// A user and a password, which may come from files.
pub struct PasswordWatch {
    watch: Option<FileWatch<PasswordFiles>>,
    rotation: Rotation,
}

/// A token that another program keeps fresh. An older one is of no use, so it is always waited for.
pub struct TokenFile {
    path: PathBuf,
    /// It outlives a caller who gives up, so that a disk which hangs takes only one thread.
    reading: Option<BlockingTask<Secret>>,
}

impl<T: Files> FileWatch<T> {
    pub fn new(files: T) -> Self {
        Self { files, reading: None, started_at: None, complaint: String::new() }
    }

    pub fn files(&self) -> &T {
        &self.files
    }

    /// Returns whether the files have changed. While that is pending, call it again in each turn.
    pub fn poll(&mut self, services: &Services, now: Millis) -> Poll<bool> {
        let is_stale = self.started_at.is_none_or(|time| now >= time + SHARED_FOR);
        if self.reading.is_none() && is_stale {
            let files = self.files.clone();
            self.reading = Some(services.in_background(move || files.read_again()));
            self.started_at = Some(now);
        }
        let Some(answer) = self.reading.as_ref().and_then(|task| task.answer().cloned()) else {
            let is_waiting = self.reading.is_some() && now < self.deadline();
            return if is_waiting { Poll::Pending } else { Poll::Ready(false) };
        };
        self.reading = None;
        match answer {
            Ok(files) if files != self.files => {
                self.files = files;
                self.complaint.clear();
                return Poll::Ready(true);
            }
            Ok(_) => {}
            Err(why) => self.complain(why, services),
        }
        Poll::Ready(false)
    }

    /// Returns when a poll that is pending will stop waiting.
    pub fn deadline(&self) -> Millis {
        self.started_at.unwrap_or(0) + LONGEST_WAIT
    }

    pub fn complain(&mut self, why: String, services: &Services) {
        if why != self.complaint {
            services.warn(&format!("{why}, so what was read before stays in use"));
            self.complaint = why;
        }
    }
}

impl PasswordWatch {
    pub fn new(files: &PasswordFiles) -> Self {
        Self {
            watch: files.can_change().then(|| FileWatch::new(files.clone())),
            rotation: Rotation::new(files.credential()),
        }
    }

    pub fn poll(&mut self, services: &Services, now: Millis) -> Poll<Credential> {
        if let Some(watch) = &mut self.watch
            && ready!(watch.poll(services, now))
        {
            self.rotation.replace(watch.files().credential());
        }
        Poll::Ready(self.rotation.current().clone())
    }

    pub fn deadline(&self) -> Millis {
        self.watch.as_ref().map_or(Millis::MAX, FileWatch::deadline)
    }

    pub fn note_verdict(&mut self, used: &Credential, is_accepted: bool, services: &Services) {
        if is_accepted {
            self.rotation.note_accepted(used);
        } else if self.rotation.note_refused(used)
            && let Some(watch) = &mut self.watch
        {
            watch.complain("the changed user or password does not work".into(), services);
        }
    }
}

impl TokenFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, reading: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn poll(&mut self, services: &Services) -> Poll<Result<Secret, String>> {
        let task = self.reading.get_or_insert_with(|| {
            let path = self.path.clone();
            services.in_background(move || secrets::read_token(&path))
        });
        let Some(token) = task.answer().cloned() else { return Poll::Pending };
        self.reading = None;
        Poll::Ready(token)
    }

    /// Drops what has been read for a caller who no longer waits, since it will grow old.
    pub fn discard_answer(&mut self) {
        self.reading.take_if(|task| task.answer().is_some());
    }
}
