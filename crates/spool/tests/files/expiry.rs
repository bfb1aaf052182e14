//! Records that are dropped for their age, and the counts by topic. A record's number is its timestamp.

use ngx_kafka_spool::{History, RecordsByTopic, Run, SpoolRequest};

use crate::disk::Model;
use crate::exercise::{all_of, recover};
use crate::progress::{batch_id, replay};
use crate::{numbers, run, written};

fn by_topic<const N: usize>(counts: [(&str, usize); N]) -> RecordsByTopic {
    counts.map(|(topic, records)| (topic.as_bytes().into(), records)).into()
}

#[test]
fn only_older_records_go_even_where_their_destination_is_avoided_and_they_stay_gone() {
    let (mut spool, disk, _) = written(vec![run("a", 0..6), run("b", 2..5), run("c", 4..6)]);
    let avoided = vec![run("b", 0..0).destination];
    let response = spool.serve(SpoolRequest { expire_before: Some(4), avoided, ..replay() });
    assert_eq!(response.expired, by_topic([("a", 4), ("b", 2)]));
    assert_eq!(response.topics, Some(by_topic([("a", 2), ("b", 1), ("c", 2)])));
    assert_eq!(numbers(response.leased.iter().map(|(_, run)| run)), [4, 5, 4, 5]);

    let settled = vec![all_of(&response.leased[0])];
    let response = spool.serve(SpoolRequest { settled, ..SpoolRequest::default() });
    assert_eq!((response.records, response.topics), (3, Some(by_topic([("b", 1), ("c", 2)]))));
    assert_eq!(numbers(&recover(&Model::with_files(disk.files())).runs), [4, 4, 5]);
}

#[test]
fn a_batch_that_has_been_sent_expires_whole_or_keeps_its_numbers() {
    let sent = Run { history: History::Numbered(batch_id(7)), ..run("a", 0..6) };
    for (time, expired, left) in [(5, 0, vec![sent.clone()]), (6, 6, Vec::new())] {
        let (mut spool, disk, _) = written(vec![sent.clone()]);
        let request = SpoolRequest { expire_before: Some(time), recall_leases: true, ..replay() };
        let response = spool.serve(request);
        assert_eq!(response.expired.values().sum::<usize>(), expired);
        assert!(response.leased.iter().map(|(_, run)| run).eq(&left));
        spool.serve(SpoolRequest::default());
        assert_eq!(recover(&Model::with_files(disk.files())).runs, left);
    }
}
