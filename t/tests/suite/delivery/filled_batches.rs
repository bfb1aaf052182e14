//! A backlog leaves in batches that are filled to `max_request_size` after compression.

use ngx_kafka_testkit::seeded;
use ngx_kafka_tests::proxy::Rules;
use ngx_kafka_tests::require_kafka;

use crate::fixtures::pass::{gateway, post};
use crate::fixtures::scene::*;

const REQUEST: usize = 50_000;
const RECORD: usize = 200;
const PART: usize = 10_000;

/// The middle part does not compress, so the guess at the ratio is wrong when that begins.
#[test]
fn each_codec_fills_requests_and_a_wrong_guess_costs_no_record() {
    require_kafka!();
    let mut rng = seeded();
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let mut door = Door::new(1);
        let settings = format!("compression {codec}; max_request_size {REQUEST};");
        let location = format!(
            "client_max_body_size 4m; client_body_buffer_size 4m;
             location / {{ kafka_pass {} ack=buffer split=lines; }}",
            door.topic
        );
        let nginx = gateway(&door.address, &settings, &location).start();
        for part in 0..3 {
            let mut body = String::new();
            for number in part * PART..(part + 1) * PART {
                body += &format!("{number} ");
                body.extend((0..RECORD).map(|_| if part == 1 { rng.char('!'..='~') } else { '.' }));
                body += "\n";
            }
            assert_eq!(post(&nginx, "/", body).status, 202);
        }
        door.open_with(Rules::default());
        let records = door.drain(&nginx);
        assert_exactly_once(&records, 3 * PART);
        assert_ordered(&records);
        nginx.wait_for_counts(&[("retries", 0), ("maybe_duplicated", 0)]);
        let sizes = door.proxy.as_ref().unwrap().rules().produce_sizes.clone();
        assert!(sizes.iter().all(|&size| size <= REQUEST), "{codec}: {sizes:?}");
        // Unfilled, each of the three parts would take more requests than this.
        let unfilled = PART * RECORD / REQUEST;
        assert!(sizes.len() < 2 * unfilled, "{codec}: {} requests", sizes.len());
    }
}
