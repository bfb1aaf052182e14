//! Large bodies and JSON in `kafka_pass`, and failing over.

use std::io::Write;
use std::time::Instant;

use ngx_kafka_tests::encodings::{ENCODINGS, compress};
use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::{Nginx, Setup, free_port, http, wait_until};

use crate::cpu;
use crate::load::Connections;
use crate::report::{Report, Target};
use crate::samples::{ROUNDS, Samples, repeats, take_turns};
use crate::traffic;
use crate::turns::Meter;
use crate::worker::Worker;

const MOST_RECORDS: usize = 100_000;
const LARGEST_BODY: usize = 64 << 20;
const LONGEST_TURN_MS: Target = Target::AtMost(5.0);

pub fn run(report: &mut Report) {
    compare_costs(report);
    measure_turns(report);
    measure_failover(report);
}

fn compare_costs(report: &mut Report) {
    const RECORDS: usize = 20_000;
    let lines: Vec<_> = traffic::log_lines().take(RECORDS).collect();
    let start = |&(parameters, per_body): &(&str, usize)| {
        let worker = Worker::start(4, |sink| {
            Setup::new(format!(
                "kafka_cluster {{ brokers {sink}; }} client_max_body_size 2m; client_body_buffer_size 2m;
                 server {{ listen 127.0.0.1:@PORT@; location / {{ kafka_pass t {parameters}; }} }}"
            ))
        });
        let post = |lines: &[String]| {
            let is_json = parameters.contains("json");
            let body = if is_json { format!("[{}]", lines.join(",")) } else { lines.join("\n") };
            http::encode("POST /", "", body.as_bytes())
        };
        let requests: Vec<_> = lines.chunks(per_body).map(post).collect();
        (Connections::open(worker.nginx.port, 1), worker, requests)
    };
    let costs = ["ack=buffer", "ack=broker"].map(|ack| {
        let [by_lines, by_json] = ["lines", "json"].map(|split| format!("{ack} split={split}"));
        let subjects = [(&*by_lines, 400), (&*by_json, 400), (&*by_json, 4000)];
        let costs = take_turns(subjects, ROUNDS, start, |_, (connections, worker, requests)| {
            connections.send(requests);
            worker.lap(RECORDS) / RECORDS as f64
        });
        (format!("`{ack}`"), costs)
    });
    report.table(["CPU per record, ns", "`split=lines`", "`split=json`", "Ratio"]);
    for (name, [by_lines, by_json, _]) in &costs {
        report.ratio(name, by_lines, by_json, Target::AtMost(2.0));
    }
    report.table(["`split=json`, CPU per record, ns", "400 records", "4,000 records", "Ratio"]);
    for (name, [_, small, large]) in &costs {
        report.ratio(name, small, large, Target::AtMost(1.1));
    }
}

/// An nginx whose turns are noted.
struct Timed {
    nginx: Nginx,
    meter: Meter,
    _sink: FakeBroker,
}

impl Timed {
    fn start() -> Self {
        let sink = FakeBroker::start();
        let pass = "kafka_pass t timeout=1m";
        let http = format!(
            "kafka_cluster {{ brokers {}; buffer 128m; }}
             kafka_cluster down {{ brokers 127.0.0.1:{}; buffer 128m; }}
             kafka_field $host_field /0/host; client_max_body_size 0;
             server {{
                 listen 127.0.0.1:@PORT@;
                 location /json {{ {pass} split=json; }}
                 location /lines {{ {pass} split=lines; }}
                 location /keyed {{ {pass} split=lines key=$host_field; }}
                 location /buffer {{ kafka_pass t split=json ack=buffer; }}
                 location /down {{ kafka_pass t split=json timeout=5s cluster=down; }}
                 location /alone {{ mirror /nothing; empty_gif; }}
                 location /nothing {{ return 204; }}
             }}",
            sink.server.address(),
            free_port()
        );
        let (setup, meter) = Meter::attach(Setup::new(http).with_status());
        Self { nginx: setup.workers(0).start(), meter, _sink: sink }
    }

    /// Returns the milliseconds of the longest turn, from the body's last byte until all is sent.
    /// Before that byte, only nginx itself is at work.
    fn longest_turn(&self, target: &str, encoding: &str, body: &[u8], status: u16) -> f64 {
        let headers = format!("Content-Encoding: {encoding}\r\n");
        let mut stream = http::connect(self.nginx.port);
        let request = http::encode(&format!("POST {target}"), &headers, body);
        let (most, last) = request.split_at(request.len() - 1);
        stream.write_all(most).unwrap();
        cpu::nanos_at_rest(self.nginx.master());
        self.meter.lap();
        stream.write_all(last).unwrap();
        let response = http::Response::read(&mut std::io::BufReader::new(stream)).unwrap();
        assert_eq!(response.status, status, "{target}");
        self.nginx.wait_for_counts(&[("buffered", 0)]);
        self.meter.lap()
    }
}

fn measure_turns(report: &mut Report) {
    let mut lines = traffic::log_lines();
    let mut record = || {
        let pair = format!("[{},{},\"", lines.next().unwrap(), lines.next().unwrap());
        // Nearly every pair is shorter than its share of the body, and is filled up to that.
        let share = LARGEST_BODY / MOST_RECORDS - 3;
        format!("{:x<share$}\"]", if pair.len() <= share { &pair } else { "[\"" })
    };
    let records: Vec<_> = (0..MOST_RECORDS).map(|_| record()).collect();
    let array = format!("[{}]", records.join(",")).into_bytes();
    let by_lines = records.join("\n").into_bytes();
    let short = "1 ".repeat(MOST_RECORDS).into_bytes();
    let bomb = vec![b' '; LARGEST_BODY + 1];

    let timed = Timed::start();
    report.table_of_figures(["Longest turn of the event loop", "CPU, ms"]);
    let mut row = |name: &str, target, encoding, body: &[u8], status, goal| {
        let body = compress(encoding, body);
        let turns = repeats(5).map(|_| timed.longest_turn(target, encoding, &body, status));
        report.figure(name, &turns.collect::<Samples>(), goal);
    };
    for encoding in ENCODINGS {
        row(&format!("`split=json`, {encoding}"), "/json", encoding, &array, 200, LONGEST_TURN_MS);
    }
    for (name, target, body, status) in [
        ("`split=json ack=buffer`, zstd", "/buffer", &array, 202),
        ("`split=lines`, zstd", "/lines", &by_lines, 200),
        ("The same with a key from `kafka_field`", "/keyed", &by_lines, 200),
        ("Records of one byte, zstd", "/json", &short, 200),
        ("A timeout that withdraws them all, zstd", "/down", &array, 503),
        ("A bomb, zstd", "/json", &bomb, 413),
    ] {
        row(name, target, "zstd", body, status, LONGEST_TURN_MS);
    }
    row("`split=json`, not compressed", "/json", "identity", &array, 200, LONGEST_TURN_MS);
    row("nginx alone, discarding that body", "/alone", "identity", &array, 405, Target::None);
}

fn measure_failover(report: &mut Report) {
    let standby = FakeBroker::start();
    let nginx = Setup::new(format!(
        "kafka_cluster {{ brokers 127.0.0.1:{}; }} kafka_cluster standby {{ brokers {}; }}
         server {{
             listen 127.0.0.1:@PORT@;
             location / {{ kafka_pass t when_down=refuse timeout=1s; error_page 503 = @standby; }}
             location @standby {{ kafka_pass t cluster=standby; }}
         }}",
        free_port(),
        standby.server.address()
    ))
    .start();
    let millis = || {
        let start = Instant::now();
        assert_eq!(http::request(nginx.port, "POST /", "", b"a").status, 200);
        start.elapsed().as_secs_f64() * 1000.0
    };
    // The first request finds the outage, and waits for its timeout.
    wait_until("the outage to be known", || millis() < 1000.0);
    report.table_of_figures(["`when_down=refuse`", "Time to the answer, ms"]);
    let samples: Samples = (0..100).map(|_| millis()).collect();
    report.figure("Failing over by `error_page`", &samples, Target::AtMost(10.0));
}
