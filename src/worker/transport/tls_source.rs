//! The TLS context for the next connection, which follows the files that it is made from.

use std::rc::Rc;
use std::task::{Poll, ready};

use ngx_kafka_client::Millis;

use super::file_watch::FileWatch;
use super::services::Services;
use crate::config::secret_files::TlsFiles;
use crate::nginx::{process, tls};

pub struct TlsSource {
    context: Rc<tls::Context>,
    watch: Option<Box<FileWatch<TlsFiles>>>,
    /// The files have changed, and no context has been tried with them yet.
    is_outdated: bool,
}

impl TlsSource {
    pub fn new(context: Rc<tls::Context>, files: Option<&TlsFiles>) -> Self {
        let files = files.filter(|files| files.can_change());
        let watch = files.map(|files| Box::new(FileWatch::new(files.clone())));
        Self { context, watch, is_outdated: false }
    }

    pub fn poll(&mut self, services: &Services, now: Millis) -> Poll<Rc<tls::Context>> {
        if let Some(watch) = &mut self.watch {
            self.is_outdated |= ready!(watch.poll(services, now));
            // Without a descriptor, OpenSSL would take the system's store for empty.
            let needs_store = watch.files().trusted.is_none();
            if self.is_outdated && !(needs_store && process::are_descriptors_short()) {
                self.is_outdated = false;
                match watch.files().context() {
                    Ok(context) => self.context = context,
                    Err(why) => watch.complain(why, services),
                }
            }
        }
        Poll::Ready(self.context.clone())
    }

    /// Returns when a poll that is pending will stop waiting.
    pub fn deadline(&self) -> Millis {
        self.watch.as_ref().map_or(Millis::MAX, |watch| watch.deadline())
    }
}
