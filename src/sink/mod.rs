//! What http and stream share: clusters, formats and `kafka_topic`, from reading to running.

mod endpoint;
mod error_log;
mod plain_log;
mod redact;
mod time;
mod topic_sink;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use endpoint::Endpoint;
pub use error_log::{ErrorLogSink, ErrorLogs};
pub use redact::{NameList, read_redact};
pub use time::utc_time;
pub use topic_sink::{Rendering, TopicSink};

use crate::config::{Cluster, Clusters, Formats, Scope, TopicDirective};
use crate::nginx::{Conf, ConfError, log};
use crate::{shared, worker};
use ngx_kafka_render::Variables;

/// The clusters, formats and sinks of an `http` or `stream` block.
pub struct Outputs<S: Scope> {
    pub clusters: Clusters,
    formats: Formats<S::Variable>,
    pub scope: S,
    pub error_logs: ErrorLogs,
    /// They become `sinks`, in the same order, once all of the configuration has been read.
    directives: Vec<TopicDirective<S::Variable>>,
    sinks: Vec<Rc<TopicSink<S::Variable>>>,
    has_log: bool,
}

/// The `kafka_topic`s of one level of the configuration.
#[derive(Default)]
pub struct Logs {
    /// These are positions in [`Outputs::sinks`].
    sinks: Vec<usize>,
    is_off: bool,
}

impl<S: Scope + Default> Default for Outputs<S> {
    fn default() -> Self {
        Self {
            clusters: Clusters::new(S::KIND),
            formats: Formats::default(),
            scope: S::default(),
            error_logs: ErrorLogs::default(),
            directives: Vec::new(),
            sinks: Vec::new(),
            has_log: false,
        }
    }
}

impl<S: Scope> Outputs<S> {
    pub fn read_format(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        self.formats.read_line(conf, &mut self.scope)
    }

    pub fn read_json(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        self.formats.read_json(conf, &mut self.scope)
    }

    pub fn read_otlp(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        self.formats.read_otlp(conf, &mut self.scope)
    }

    pub fn read_topic(&mut self, conf: &mut Conf, logs: &mut Logs) -> Result<(), ConfError> {
        match TopicDirective::read_log(conf, &mut self.scope)? {
            None => logs.is_off = true,
            Some(directive) => {
                logs.sinks.push(self.add(directive));
                self.has_log = true;
            }
        }
        // Like `access_log`, `off` cancels the others of its level, before it and after.
        if logs.is_off {
            logs.sinks.clear();
        }
        Ok(())
    }

    /// Returns the position for [`Self::sink`].
    pub fn add(&mut self, directive: TopicDirective<S::Variable>) -> usize {
        self.directives.push(directive);
        self.directives.len() - 1
    }

    pub fn finish(&mut self, conf: &mut Conf, is_last_module: bool) -> Result<(), ConfError> {
        self.scope.check(conf, is_last_module)?;
        self.formats.finish(conf, &mut self.scope)?;
        self.error_logs.finish(conf, self.scope.constants(), &self.clusters)?;
        for mut directive in self.directives.drain(..) {
            directive.apply_constants(conf, &mut self.scope)?;
            let TopicDirective { log, format, cluster, place, needs_acks, .. } = directive;
            let at = |text| ConfError::At(place.clone(), text);
            let cluster = self.clusters.find(cluster.as_deref()).map_err(at)?;
            if needs_acks
                && self.clusters.all()[cluster].client.acks == ngx_kafka_client::Acks::None
            {
                return Err(at(
                    "\"ack=broker\" needs a cluster without \"acks 0\"; else use \"ack=buffer\""
                        .into(),
                ));
            }
            let format = format.map(|name| self.formats.find(&name, &place, conf, &mut self.scope));
            self.sinks.push(TopicSink::new(log, format.transpose()?, cluster).into());
        }
        Ok(())
    }

    pub fn has_log(&self) -> bool {
        self.has_log
    }

    /// The master calls this when it has accepted the configuration.
    pub fn prepare_topic_counts(&self) {
        for (position, Cluster { name, .. }) in self.clusters.all().iter().enumerate() {
            let topics = self.literal_topics(position);
            if let Err(error) = shared::slots().prepare_topic_counts(name, &topics) {
                log::cluster(log::ERROR, name, &format!("its topics cannot be counted: {error}"));
            }
        }
    }

    /// `has_probes` says whether the configuration has a `kafka_status ready`.
    pub fn start_worker(&self, has_probes: bool) {
        // A cluster that no directive names may still have records to adopt.
        for cluster in self.clusters.all() {
            worker::driver_of(cluster);
        }
        for sink in &self.sinks {
            sink.start(self.clusters.all());
        }
        for (position, cluster) in self.clusters.all().iter().enumerate() {
            worker::check::start(cluster, self.literal_topics(position), has_probes);
        }
    }

    fn literal_topics(&self, cluster: usize) -> Vec<String> {
        let error_log = self.error_logs.sink.iter().filter(|sink| sink.cluster == cluster);
        let names = self.sinks.iter().filter_map(|sink| sink.literal_topic_in(cluster));
        let dead_letter = self.clusters.all()[cluster].client.dead_letter.as_deref();
        let names = names.chain(dead_letter.map(str::as_bytes));
        let names: BTreeSet<_> = names.chain(error_log.map(|sink| &sink.topic[..])).collect();
        names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect()
    }

    #[inline]
    pub fn sink(&self, position: usize) -> &Rc<TopicSink<S::Variable>> {
        &self.sinks[position]
    }

    /// Runs the log phase.
    #[inline]
    pub fn log(&self, logs: &Logs, variables: &impl Variables<S::Variable>) {
        logs.sinks.iter().for_each(|&position| self.sinks[position].log(variables));
    }
}

impl Logs {
    /// As with `access_log`, a level that says anything inherits nothing.
    pub fn inherit(&mut self, parent: &Self) {
        if self.sinks.is_empty() && !self.is_off {
            self.sinks.clone_from(&parent.sinks);
        }
    }
}
