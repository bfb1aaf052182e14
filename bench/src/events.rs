//! How long one event takes while the producer works through a backlog.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use ngx_kafka_client::{
    Action, Client, Codec, Compression, Config, Event, Offer, Placement, Producer, Sender, Topic,
};
use ngx_kafka_store::{Memory, Plain, Ring};
use ngx_kafka_tests::fake_broker::FakeBroker;

use crate::report::Report;
use crate::traffic;

const RECORDS: usize = 40_000;

pub fn run(_: &mut Report) {
    println!("\nOne event, with a backlog of {RECORDS} records:\n");
    println!("| `compression` | Events | Longest, ms |\n|-|-|-|");
    let levels =
        [Codec::Snappy, Codec::Lz4, Codec::Gzip, Codec::Zstd].into_iter().flat_map(|codec| {
            let highest = codec.levels().map(|levels| Some(*levels.end()));
            [None].into_iter().chain(highest).map(move |level| Some(Compression { codec, level }))
        });
    for compression in [None].into_iter().chain(levels) {
        let name = compression.map_or("none".into(), |it| {
            let level = it.level.map_or(String::new(), |level| format!(" level={level}"));
            format!("{:?}{level}", it.codec).to_lowercase()
        });
        // Runs repeat the same events, so the least of each is its time without interruptions.
        let runs = [(); 3].map(|()| drain(compression));
        let least =
            (0..runs[0].len()).filter_map(|at| runs.iter().filter_map(|run| run.get(at)).min());
        let longest = least.max().unwrap().as_secs_f64() * 1000.0;
        println!("| `{name}` | {} | {longest:.1} |", runs[0].len());
    }
}

fn drain(compression: Option<Compression>) -> Vec<Duration> {
    let broker = FakeBroker::start();
    let brokers = vec![broker.server.address().parse().unwrap()];
    let config = Config { brokers, compression, linger: 0, ..Config::default() };
    let mut producer =
        Producer::new(config, Ring::new(Memory::anonymous(16 << 20).unwrap()).unwrap(), 1);
    let topic = Topic::Literal(producer.add_literal_topic(b"t"));
    let offer =
        Offer { topic, placement: Placement::Partition(0), timestamp: 0, sender: Sender::Absent };
    for request in traffic::requests(RECORDS) {
        producer
            .offer(&offer, &Plain { value: Some(request.as_bytes()), ..Plain::default() }, 0)
            .unwrap();
    }

    producer.advance(0);
    let Some(Action::Connect { connection, peer, .. }) = producer.poll_action() else {
        unreachable!()
    };
    let (mut stream, mut events) = (TcpStream::connect(peer).unwrap(), Vec::new());
    producer.handle(connection, Event::Connected, 0);
    while !producer.is_drained() {
        let (unsent, mut reply) = (producer.unsent(connection).concat(), [0; 4096]);
        if !unsent.is_empty() {
            let len = stream.write(&unsent).unwrap();
            producer.handle(connection, Event::Sent(len), 0);
        } else if producer.deadline() == 0 {
            let start = Instant::now();
            producer.advance(0);
            events.push(start.elapsed());
        } else {
            let len = stream.read(&mut reply).unwrap();
            producer.handle(connection, Event::Received(&reply[..len]), 0);
        }
    }
    assert_eq!(broker.received().records, RECORDS);
    events
}
