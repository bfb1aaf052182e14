//! What each of a broker's answers may cost, and the producer's id through them.

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;
use ngx_kafka_simulation::{BROKERS, Cluster, POISON};

use crate::scene::{flow, to, warm, world};
use crate::world::{DRAFT, Draft, World};

const LOGGED: Draft = Draft { placement: Placement::Partition(0), ..DRAFT };
/// These mean too large, too large for a segment, and an invalid topic, timestamp or record.
const ABOUT_THE_RECORD: [i16; 5] = [10, 18, 17, 32, 87];

fn answer_with(world: &mut World, code: i16) {
    world.cluster.rules.error_rate = 100;
    world.cluster.rules.errors = vec![code];
}

fn requests(world: &World, api: Api) -> usize {
    world.cluster.requests.get(&(api as i16)).copied().unwrap_or(0)
}

fn stats(world: &World) -> &Stats {
    world.producer.inner.stats()
}

/// The broker writes the next batch for partition 0, and its answer is lost.
fn lose_an_answer(world: &mut World, drafts: &[Draft]) {
    let before = world.cluster.counts("t")[0];
    world.cluster.rules.produce_latency = 500;
    drafts.iter().for_each(|&draft| assert!(world.offer(draft).is_ok()));
    while world.cluster.counts("t")[0] == before {
        world.run_for(1);
    }
    world.break_sockets(0);
    world.cluster.rules.produce_latency = 0;
}

#[test]
fn only_an_answer_about_the_record_costs_it_and_any_other_is_waited_out() {
    // The two left out say that the batch is written.
    for code in (-1..=133).filter(|code| ![0, 46].contains(code)) {
        for idempotence in [IdempotenceMode::Preferred, IdempotenceMode::Off] {
            let mut world = warm(Config { idempotence, ..Config::default() });
            answer_with(&mut world, code);
            let before = requests(&world, Api::Produce);
            (0..100).for_each(|_| assert!(world.offer(LOGGED).is_ok()));
            world.run_for(60_000);
            let attempts = requests(&world, Api::Produce) - before;
            world.cluster.rules.error_rate = 0;
            world.drain();
            if ABOUT_THE_RECORD.contains(&code) {
                assert_eq!(world.drops(), 100, "code {code}");
            } else {
                assert_eq!(world.drops(), 0, "code {code}");
                assert!(attempts < 50, "code {code}: {attempts} attempts");
                assert!(world.cluster.counts("t")[0] > 100, "code {code}");
            }
            world.audit(None);
        }
    }
}

#[test]
fn an_old_brokers_word_for_damage_costs_a_record_only_when_it_comes_twice_in_a_row() {
    let mut world = world(Config::default());
    world.cluster.rules.versions[0] = 7;
    for (codes, drops) in [(&[19, 2, 19, 2][..], 0), (&[2, 2], 1)] {
        world.offer(LOGGED).unwrap();
        for &code in codes {
            answer_with(&mut world, code);
            let before = requests(&world, Api::Produce);
            while requests(&world, Api::Produce) == before {
                world.run_for(1);
            }
        }
        world.cluster.rules.error_rate = 0;
        world.drain();
        assert_eq!(world.drops(), drops);
    }
}

#[test]
fn a_refused_format_costs_the_codec_before_idempotence() {
    for code in [43, 76] {
        let compression = Some(Compression { codec: Codec::Lz4, level: None });
        let mut world = world(Config { compression, ..Config::default() });
        world.cluster.rules.codec_error = code;
        flow(&mut world, 1000, [LOGGED]);
        world.assert_all_delivered();
        assert_eq!((world.notices.len(), world.notices_with("does not take lz4")), (1, 1));
    }
}

#[test]
fn what_the_broker_can_no_longer_recognise_is_sent_again_and_counted_unless_it_is_awaited() {
    for code in [47, 49, 59, 90] {
        let mut world = warm(Config::default());
        lose_an_answer(&mut world, &[LOGGED, LOGGED, to(0), LOGGED]);
        world.cluster.logs.values_mut().for_each(|log| log.disown_producers(code));
        world.drain();
        assert_eq!((world.cluster.counts("t")[0], stats(&world).maybe_duplicated), (1 + 4 + 3, 3));
        let failure = Failure { reason: Reason::Lost, maybe_written: true };
        assert_eq!((world.sent[BROKERS + 2].outcome, world.drops()), (Some(Err(failure)), 0));
        world.audit(None);
    }
}

#[test]
fn without_idempotence_each_record_that_is_sent_again_counts_once() {
    let mut world = warm(Config { idempotence: IdempotenceMode::Off, ..Config::default() });
    lose_an_answer(&mut world, &[LOGGED; 5]);
    answer_with(&mut world, 19);
    world.run_for(10_000);
    world.cluster.rules.error_rate = 0;
    world.drain();
    assert_eq!((world.cluster.counts("t")[0], stats(&world).maybe_duplicated), (11, 5));
}

/// Every id of the new cluster is another's, who has used the numbers that ours would come with.
#[test]
fn a_cluster_that_was_wiped_gets_no_batch_under_an_id_from_before() {
    for (produce, topic) in [(9, "t"), (13, "t"), (9, "unused"), (13, "unused")] {
        let mut world = world(Config::default());
        world.cluster.rules.versions[0] = produce;
        world.offer(to(0)).unwrap();
        world.drain();
        (0..BROKERS).for_each(|broker| world.kill(broker));
        world.run_for(1000);

        let old = std::mem::replace(&mut world.cluster, Cluster::new());
        world.cluster.names = old.names;
        world.cluster.next_producer_id = old.next_producer_id;
        world.cluster.rules.versions[0] = produce;
        world.cluster.create_topic(topic, BROKERS);
        let id = world.cluster.topic(topic).id;
        world.cluster.logs.entry((id, 0)).or_default().taken_ids = old.next_producer_id;
        world.offer(Draft { topic, ..to(0) }).unwrap();
        world.drain();
        assert_eq!(world.cluster.counts(topic), [1, 0, 0], "{topic}, version {produce}");
    }
}

/// The old machines vanish without a word, so the connection that the worker has stays open.
#[test]
fn a_wipe_that_closes_no_connection_costs_no_record_on_a_new_one() {
    for produce in [9, 12, 13] {
        let mut world = world(Config::default());
        world.cluster.rules.versions[0] = produce;
        world.offer(to(0)).unwrap();
        world.drain();
        world.run_for(1000);
        let used: Vec<_> = world.network.sockets.values().map(|socket| socket.broker).collect();
        let unused = (0..BROKERS).find(|&broker| !used.contains(&Some(broker))).unwrap();

        let old = std::mem::replace(&mut world.cluster, Cluster::new());
        world.cluster.names = old.names;
        world.cluster.next_producer_id = old.next_producer_id;
        world.cluster.rules.versions[0] = produce;
        world.cluster.create_topic("t", BROKERS);
        let log = (world.cluster.topic("t").id, unused as _);
        world.cluster.logs.entry(log).or_default().taken_ids = old.next_producer_id;
        world.offer(to(unused as u32)).unwrap();
        world.drain();
        assert_eq!(world.cluster.counts("t")[unused], 1, "version {produce}");
    }
}

#[test]
fn a_recreated_topic_gets_a_new_id_once_though_a_broker_lags() {
    let mut world = world(Config { metadata_max_age: 500, ..Config::default() });
    world.cluster.rules.versions[0] = 12;
    flow(&mut world, 1000, [to(0), to(1), to(2)]);
    world.cluster.brokers[1].stale = Some(world.cluster.view.clone());
    world.cluster.create_topic("t", BROKERS);
    flow(&mut world, 20_000, [to(0), to(1), to(2)]);
    world.assert_all_delivered();
    assert_eq!(world.cluster.next_producer_id, 2);
}

#[test]
fn idempotence_gives_way_to_any_lasting_refusal_and_returns_when_that_ends() {
    for code in [-1, 14, 15, 29, 31, 35, 42, 44, 53, 999] {
        let mut world = world(Config::default());
        world.cluster.rules.producer_id_error = code;
        flow(&mut world, 120_000, [LOGGED]);
        world.assert_all_delivered();
        assert_eq!(world.notices_with("continuing without it"), 1, "code {code}");
        assert!(requests(&world, Api::InitProducerId) < 30);

        world.cluster.rules.producer_id_error = 0;
        flow(&mut world, 61_000, [LOGGED]);
        assert_eq!(world.notices_with("idempotence is on again"), 1, "code {code}");
        world.drain();
        lose_an_answer(&mut world, &[LOGGED]);
        world.assert_all_delivered();
    }
}

#[test]
fn a_passing_refusal_of_an_id_does_not_cost_idempotence() {
    let mut world = world(Config::default());
    world.cluster.rules.producer_id_error = 14;
    flow(&mut world, 20_000, [LOGGED]);
    world.cluster.rules.producer_id_error = 0;
    world.assert_all_delivered();
    assert!(world.is_exact());
}

#[test]
fn idempotence_falls_back_with_one_warning_unless_it_was_asked_for() {
    for is_offered in [true, false] {
        let start = |idempotence| {
            let mut world = world(Config { idempotence, ..Config::default() });
            world.cluster.rules.producer_id_error = 31;
            world.cluster.rules.versions[3] = if is_offered { 5 } else { -1 };
            flow(&mut world, 1000, [DRAFT]);
            world.run_for(10_000);
            world
        };
        let mut world = start(IdempotenceMode::Preferred);
        world.assert_all_delivered();
        assert_eq!((world.notices.len(), world.notices_with("continuing without it")), (1, 1));

        let mut world = start(IdempotenceMode::Required);
        assert_eq!(world.cluster.counts("t"), [0; 3]);
        assert_eq!(world.notices_with("gives no producer id"), 1);
        world.cluster.rules.producer_id_error = 0;
        world.cluster.rules.versions[3] = 5;
        (0..BROKERS).for_each(|broker| world.break_sockets(broker));
        world.assert_all_delivered();
    }
}

#[test]
fn a_rejected_record_fails_alone_even_after_a_lost_reply() {
    for produce in [7, 13] {
        let mut world = world(Config::default());
        world.cluster.rules.versions[0] = produce;
        flow(&mut world, 1000, [to(0)]);
        world.cluster.brokers[0].is_frozen = true;
        (0..40).for_each(|at| {
            assert!(
                world
                    .offer(Draft { filler: if at % 10 == 0 { POISON } else { b'.' }, ..to(0) })
                    .is_ok()
            )
        });
        world.run_for(10);
        world.break_sockets(0);
        world.cluster.revive(0);
        world.drain();
        world.audit(None);
        assert!(world.sent.iter().all(|sent| sent.outcome.unwrap().is_err() == sent.is_poison));
    }
}
