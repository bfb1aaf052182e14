use ngx_kafka_store::Backlog;

use super::*;
use crate::producer::batch::RecordRange;
use crate::producer::fixtures::{batch, context, queue_of};

/// Returns the request's length, its batch, and how many events it took.
fn encode(config: Config, records: usize) -> (usize, Batch, usize) {
    let ((ring, queue), mut metadata) = (queue_of(5000), Metadata::default());
    metadata.add(b"t", true);
    let (mut encoder, mut cx) = (RequestEncoder::new(&config), context(config));
    cx.network.pick(&mut cx.wake, 0);
    cx.network.maintain(|_| false, &cx.config, &mut cx.notices, &mut cx.wake, 0);
    let connection = cx.network.connections().next().unwrap().id;
    let range = RecordRange::fitting(&ring, queue, Backlog { records, bytes: usize::MAX });
    encoder.start(connection, 12, vec![batch(range, None)], &cx.config);
    for events in 1.. {
        assert_eq!(encoder.connection(), Some(connection));
        let mut budget = encoder.bytes_per_event();
        if let Encoding::Done(_, bytes, mut batches) = encoder.work(&ring, &metadata, &mut budget) {
            return (bytes.len(), batches.remove(0), events);
        }
    }
    unreachable!()
}

#[test]
fn a_request_has_its_range_and_no_more_and_large_values_stay_in_the_ring() {
    let (copied, batch, _) = encode(Config::default(), 10);
    assert!((1000..1100).contains(&batch.encoded.plain_bytes), "{}", batch.encoded.plain_bytes);
    let (in_place, batch, _) = encode(Config { in_place_from: Some(1), ..Config::default() }, 10);
    assert_eq!((batch.encoded.gaps.len(), in_place), (1000, copied - 1000));
}

#[test]
fn slow_compression_is_spread_over_events() {
    let compression = Some(Compression { codec: Codec::Gzip, level: None });
    let (len, Batch { encoded, .. }, events) =
        encode(Config { compression, ..Config::default() }, 5000);
    assert!(events > 1 && encoded.is_compressed);
    assert!(encoded.sent_bytes < len && len < encoded.plain_bytes / 10);
}
