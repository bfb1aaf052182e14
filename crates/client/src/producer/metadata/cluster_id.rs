//! Notices when the configured addresses lead to more than one cluster, at once or over time.
//!
//! Whichever answers first is used. Each configured address that this cluster does not list as a
//! broker is then asked once for its cluster's id.

use ngx_kafka_store::BatchId;

use super::Metadata;
use crate::network::NodeId;
use crate::producer::context::Context;
use crate::producer::ids::TopicId;
use crate::producer::purpose::Purpose;
use crate::report::Excerpt;
use crate::wire::batch::Sequence;
use crate::wire::metadata;
use crate::{ErrorKind, Millis};

pub(super) struct ClusterId {
    checksum: u32,
    text: Excerpt,
}

impl Metadata {
    /// It is quoted and escaped. There is none until a broker has given one.
    pub fn cluster_id(&self) -> Option<String> {
        self.cluster_id.as_ref().map(|id| id.text.to_string())
    }

    /// Names a batch that goes to the topic under these numbers, so that it is repeated nowhere else.
    pub fn batch_id(&self, topic: TopicId, sequence: Sequence) -> BatchId {
        BatchId {
            producer_id: sequence.producer_id,
            epoch: sequence.epoch,
            first_sequence: sequence.first,
            cluster: self.cluster_id.as_ref().map_or(0, |id| id.checksum),
            topic: self.topics[topic].id().to_be_bytes(),
        }
    }

    /// A cluster has described itself through `node`. Returns whether it is another than before.
    pub fn follow_cluster(
        &mut self,
        id: &[u8],
        node: NodeId,
        cx: &mut Context,
        now: Millis,
    ) -> bool {
        if id.is_empty() {
            return false;
        }
        let (checksum, text) = (crc32fast::hash(id), Excerpt::of(id));
        let before = self.cluster_id.replace(ClusterId { checksum, text });
        let Some(before) = before.filter(|before| before.checksum != checksum) else {
            return false;
        };
        let text = format!(
            "\"brokers\" led to cluster {}, but {} belongs to cluster {text}, where records \
             now go: unless they were meant to move, name the brokers of one cluster only",
            before.text,
            cx.network.describe(node),
        );
        cx.report_error(ErrorKind::Broker, text, now);
        self.ids().into_iter().for_each(|id| self.topics[id].forget_leaders());
        true
    }

    pub fn probe_seeds(&self, cx: &mut Context, now: Millis) {
        if self.cluster_id.is_none() {
            return;
        }
        for id in cx.network.probe_seeds() {
            let Some(connection) = cx.network.connection_mut(id) else { continue };
            if let (Some(versions), 0) = (connection.versions(), connection.in_flight()) {
                let bytes = metadata::request(versions.metadata, &cx.config.client_id, &[], true);
                connection.send(bytes, Purpose::ClusterId, true, now);
            }
        }
    }

    /// A configured address has said which cluster it belongs to.
    pub fn end_probe(&self, theirs: &[u8], node: NodeId, cx: &mut Context, now: Millis) {
        if let Some(ours) = &self.cluster_id
            && !theirs.is_empty()
            && crc32fast::hash(theirs) != ours.checksum
        {
            let text = format!(
                "\"brokers\" names two clusters: this worker writes to {}, but {} belongs to {}, \
                 where other workers may write: name the brokers of one cluster only",
                ours.text,
                cx.network.describe(node),
                Excerpt::<80>::of(theirs),
            );
            cx.report_error(ErrorKind::Broker, text, now);
        }
        cx.network.end_probe(node);
    }
}
