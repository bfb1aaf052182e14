//! What the parts of a transport share.

use std::rc::Rc;

use ngx_kafka_recovery::BlockingTask;

use super::dns::Dns;
use crate::nginx::{Callback, log};
use crate::worker::host::WorkerHost;

pub struct Services {
    /// The cluster's name.
    pub name: String,
    pub host: Rc<WorkerHost>,
    pub dns: Dns,
    /// A socket's events lead to the transport's next turn through this.
    pub on_event: Callback,
}

impl Services {
    /// The transport has a turn when `work` is done.
    pub fn in_background<T: Send + Sync + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> BlockingTask<T> {
        BlockingTask::start(|job| self.host.spawn_opening("kafka-login", job), work)
    }

    /// The client must not be borrowed, since a line in the log may produce a record.
    pub fn warn(&self, text: &str) {
        log::cluster(log::WARNING, &self.name, text);
    }
}
