//! Records that cannot be sent leave room for those that can.

use ngx_kafka_client::*;

use crate::scene::{BUFFER, Breakdown, flow, to, warm};
use crate::world::{DRAFT, Draft};

#[test]
fn what_is_stuck_gets_half_the_ring_and_holds_up_nothing_else() {
    let cases: [(Breakdown, Draft); 4] = [
        (|world| world.kill(0), to(0)),
        (|world| world.cluster.brokers[0].is_frozen = true, to(0)),
        (|world| world.cluster.topic("t").partitions[0].lacks_replicas = true, to(0)),
        (|_| {}, Draft { topic: "missing", ..to(0) }),
    ];
    for (break_down, stuck) in cases {
        let mut world = warm(Config { auto_create_topics: AutoCreate::Off, ..Config::default() });
        break_down(&mut world);
        let refused =
            flow(&mut world, 100_000, [Draft { len: 1000, ..stuck }, Draft { len: 1000, ..to(1) }]);
        assert!(refused[0] > 9000 && refused[1] == 0, "{refused:?}");
        assert_eq!(world.cluster.counts("t")[1], 10_001);
        assert!((BUFFER * 49 / 100..=BUFFER / 2).contains(&world.producer.inner.buffered().bytes));

        world.cluster.revive(0);
        world.cluster.topic("t").partitions[0].lacks_replicas = false;
        world.cluster.create_topic("missing", 1);
        world.assert_all_delivered();
    }
}

#[test]
fn alone_what_is_stuck_may_fill_the_ring_but_later_records_of_others_still_pass() {
    let mut world = warm(Config::default());
    world.kill(0);
    flow(&mut world, 20_000, [Draft { len: 1000, ..to(0) }]);
    assert!(world.producer.inner.buffered().bytes > BUFFER * 9 / 10);
    assert_eq!(flow(&mut world, 20_000, [Draft { len: 1000, ..to(1) }]), [0]);
    assert_eq!(world.cluster.counts("t")[1], 2001);
}

#[test]
fn a_few_large_stuck_records_leave_room_for_many_small_ones() {
    let mut world = warm(Config::default());
    world.kill(0);
    flow(&mut world, 5000, [Draft { len: 10_000, ..to(0) }]);
    let small = Draft { len: 1, awaited: false, ..to(1) };
    assert_eq!(flow(&mut world, 1000, [small; 30]), [0; 30]);
}

#[test]
fn a_topic_that_is_known_to_be_missing_is_held_to_half_even_when_it_comes_fast() {
    let config = Config { auto_create_topics: AutoCreate::Off, linger: 5, ..Config::default() };
    let mut world = warm(config);
    let refused = flow(&mut world, 3000, [Draft { topic: "missing", len: 15_000, ..DRAFT }, to(1)]);
    assert!(refused[1] == 0 && world.producer.inner.buffered().bytes <= BUFFER / 2);
}
