//! What is done with untrusted bytes, by the seeded tests here and by the fuzz targets.

use std::hint::black_box;

use ngx_kafka_client::wire::{
    self, Api, api_versions, fetch, init_producer_id, list_offsets, metadata, produce, sasl,
};
use ngx_kafka_client::*;
use ngx_kafka_store::{Memory, Plain, Ring};
use ngx_kafka_testkit::measure_allocations;

pub const MAX_FRAME: isize = 32 * 1024 * 1024;
pub const SECRET: &str = "a secret of some length";

/// Decodes a response, whose version is the first byte, and visits all of it without allocating.
/// Returns whether it decoded.
pub fn decoder(api: Api, input: &[u8]) -> bool {
    let Some((&choice, body)) = input.split_first() else { return false };
    let version = version(api, choice);
    let (visited, allocations) = measure_allocations(|| match api {
        Api::ApiVersions => wire::decode(api, version, body)
            .map(|it: api_versions::Response| it.shared(Api::Produce).iter().count()),
        Api::InitProducerId => {
            wire::decode(api, version, body).map(|_: init_producer_id::Response| 0)
        }
        Api::Fetch => wire::decode(api, version, body).map(|it: fetch::Response| {
            it.partition.map_or(0, |partition| partition.aborted.count())
        }),
        Api::ListOffsets => wire::decode(api, version, body).map(|_: list_offsets::Response| 0),
        Api::SaslHandshake => {
            wire::decode(api, version, body).map(|it: sasl::Handshake| it.mechanisms.count())
        }
        Api::SaslAuthenticate => wire::decode(api, version, body).map(|_: sasl::Authentication| 0),
        Api::Metadata => wire::decode(api, version, body).map(|it: metadata::Response| {
            it.brokers.count() + it.topics.flat_map(|it| it.partitions).count()
        }),
        Api::Produce => wire::decode(api, version, body).map(|it: produce::Response| {
            it.leaders.count()
                + it.topics.flat_map(|it| it.partitions).flat_map(|it| it.bad_records).count()
        }),
    });
    assert_eq!(allocations.count, 0);
    black_box(visited).is_ok()
}

pub fn version(api: Api, choice: u8) -> i16 {
    i16::from(choice).clamp(*api.versions().start(), *api.versions().end())
}

/// A producer with records for the topics `a` and `b` is answered from `input`, in which each
/// body follows its API key and its length, one byte each. A body with the key 255 is sent
/// without a frame, when there is no other. The first byte chooses a mechanism for SASL, or none.
/// Returns how many were delivered.
pub fn producer(input: &[u8]) -> u64 {
    let Some((choice, mut rest)) = input.split_first() else { return 0 };
    let mut bodies = Vec::new();
    let mechanism = match choice % 5 {
        0 => None,
        1 => Some(SaslMechanism::Plain),
        2 => Some(SaslMechanism::OAuthBearer { extensions: Vec::new() }),
        3 => Some(SaslMechanism::Scram { hash: Hash::Sha256, is_delegation_token: false }),
        _ => Some(SaslMechanism::Gssapi),
    };
    let sasl = mechanism.map(|mechanism| Sasl { mechanism, credential: None });
    while let [api, len, after @ ..] = rest {
        let (body, after) = after.split_at(after.len().min(usize::from(*len)));
        bodies.push((*api, body));
        rest = after;
    }
    let (delivered, allocations) = measure_allocations(|| converse(start(sasl), bodies));
    assert!(allocations.peak < 1024 * 1024);
    delivered
}

pub fn start(sasl: Option<Sasl>) -> Producer {
    let config = Config {
        brokers: vec!["127.0.0.1".parse().unwrap()],
        sasl,
        topic_timeout: 500,
        ..Config::default()
    };
    Producer::new(config, Ring::new(Memory::anonymous(64 * 1024).unwrap()).unwrap(), 0)
}

fn converse(mut producer: Producer, mut bodies: Vec<(u8, &[u8])>) -> u64 {
    let mut connections = Vec::new();
    let literal = Topic::Literal(producer.add_literal_topic(b"a"));
    for now in (0..30).map(|turn| 1_000_000 + turn * 300) {
        for (topic, key) in [(literal, None), (Topic::Variable(b"b"), Some(&[now as u8][..]))] {
            let offer = Offer {
                topic,
                placement: Placement::Automatic,
                timestamp: 0,
                sender: key.map_or(Sender::Absent, |_| Sender::Awaiting(1)),
            };
            let _ = producer.offer(&offer, &Plain { key, ..Plain::default() }, now);
        }
        producer.advance(now);
        while let Some(action) = producer.poll_action() {
            match action {
                Action::Resolve { connection, .. } => {
                    producer.handle(connection, Event::Resolved(Ok(&[[127, 0, 0, 1].into()])), now)
                }
                Action::Connect { connection, .. } => {
                    producer.handle(connection, Event::Connected, now);
                    connections.push(connection);
                }
                Action::GetCredential(id) => {
                    let credential = Credential { user: "user".into(), secret: SECRET.into() };
                    producer.handle(id, Event::Credential(Ok(credential)), now)
                }
                Action::Negotiate { connection, challenge } => {
                    let message = (&b"token"[..], challenge.len() > 1);
                    producer.handle(connection, Event::Negotiated(Ok(message)), now)
                }
                Action::LoginEnded { .. } => {}
                Action::Close(id) => connections.retain(|other| *other != id),
            }
        }
        for &id in &connections {
            while let request @ [_, ..] = &producer.unsent(id).concat()[..] {
                producer.handle(id, Event::Sent(request.len()), now);
                if let Some(at) = bodies.iter().position(|(api, _)| *api == request[5]) {
                    let body = bodies.remove(at).1;
                    let len = (4 + body.len() as u32).to_be_bytes();
                    producer.handle(
                        id,
                        Event::Received(&[&len, &request[8..12], body].concat()),
                        now,
                    );
                } else if let Some(at) = bodies.iter().position(|(api, _)| *api == 255) {
                    producer.handle(id, Event::Received(bodies.remove(at).1), now);
                }
            }
        }
    }

    producer.shut_down(2_000_000);
    while let Some(notice) = producer.poll_notice() {
        assert!(notice.text.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{notice:?}");
    }
    let stats = producer.stats();
    assert_eq!(
        stats.offered,
        stats.delivered + stats.refused.iter().chain(&stats.dropped).sum::<u64>()
    );
    stats.delivered
}
