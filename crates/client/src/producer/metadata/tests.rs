use super::*;
use crate::producer::fixtures::context;
use crate::wire::metadata::Leader;
use crate::{Config, Reason};

fn call_unknown(metadata: &mut Metadata, id: TopicId, cx: &mut Context, now: Millis) {
    let (query, node) =
        (metadata.new_query(vec![id], 0, cx), cx.network.node_ids().next().unwrap());
    assert!(metadata.is_left_out(id, &query));
    assert!(matches!(metadata.learn(id, &query, None, node, cx, now), Lookup::Refused));
    assert!(!metadata.is_left_out(id, &query));
}

fn leaders(leaders: &[(i32, i32)]) -> impl ExactSizeIterator<Item = (i32, Leader)> {
    leaders.iter().enumerate().map(|(index, &(id, epoch))| (index as i32, Leader { id, epoch }))
}

#[test]
fn older_news_is_believed_only_when_it_is_repeated() {
    let mut topic = TopicMetadata::new(b"t", true);
    topic.grow(2);
    assert_eq!(topic.update(1, leaders(&[(1, 5), (2, 5)])).moved, [0, 1]);
    let moves = [(); 5].map(|()| topic.update(1, leaders(&[(3, 4)])).moved.len());
    assert_eq!((moves, topic.partition_count()), ([0, 0, 0, 0, 1], 2));

    assert!(topic.update(2, leaders(&[(1, 0)])).is_replaced);
    assert_eq!((topic.partition_count(), topic.known_partitions()), (1, 2));
    let replaced = [(); 5].map(|()| topic.update(1, leaders(&[(1, 0)])).is_replaced);
    assert_eq!(replaced, [false, false, false, false, true]);
}

#[test]
fn without_topic_ids_a_partition_is_lost_only_after_five_answers_in_a_row() {
    let mut topic = TopicMetadata::new(b"t", true);
    topic.grow(2);
    let counts = [2, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1];
    let lost_at = counts.iter().position(|&count| {
        topic.update(0, leaders(&[(1, 0), (2, 0)][..count]));
        topic.has_lost(1)
    });
    assert_eq!(lost_at, Some(counts.len() - 1));
}

#[test]
fn only_a_name_from_a_request_times_out_and_only_while_the_cluster_answers() {
    let (mut metadata, mut cx) = (Metadata::default(), context(Config::default()));
    let [literal, variable] = [true, false].map(|it| metadata.add(&[b'a' + u8::from(it)], it));
    let mut gives_up = |id, now| {
        call_unknown(&mut metadata, id, &mut cx, now);
        metadata.reason_to_give_up(id, || false, &cx.config).map(|(reason, _)| reason)
    };
    assert_eq!([0, 3_600_000].map(|now| gives_up(variable, now)), [None, None]);
    let mut times = (1..60).map(|second| 3_600_000 + second * 1000);
    assert_eq!(times.clone().find_map(|now| gives_up(variable, now)), Some(Reason::UnknownTopic));
    assert!(times.all(|now| gives_up(literal, now).is_none()));
}

#[test]
fn the_idle_name_that_was_used_longest_ago_makes_way() {
    let (mut metadata, cx) =
        (Metadata::default(), context(Config { max_topics: 3, ..Config::default() }));
    metadata.add(b"literal", true);
    let [busy, older, newer] = [1, 2, 3].map(|time| {
        assert_eq!(metadata.surplus(&cx), 0);
        let id = metadata.add(&[b'0' + time], false);
        metadata.note_use(id, false, time.into());
        id
    });
    assert_eq!(metadata.surplus(&cx), 1);
    let chosen = [(); 3].map(|()| metadata.least_useful(|id| id != busy, &cx, 10));
    assert_eq!(chosen, [Some(older), Some(newer), None]);
    metadata.remove(older);
    assert_eq!((metadata.find(b"2"), metadata.add(b"4", false)), (None, older));
}

#[test]
fn starting_over_keeps_the_ids_of_literal_topics() {
    let mut metadata = Metadata::default();
    let [_, literal] = [false, true].map(|it| metadata.add(&[b'a' + u8::from(it)], it));
    metadata.start_over();
    assert_eq!((metadata.ids(), metadata.find(b"a")), (vec![literal], None));
    assert_eq!(metadata.find(b"b"), Some(literal));
}
