//! What the tests of single faults start from.

use ngx_kafka_client::{Config, Millis, Placement};
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::seeded;

use crate::world::{DRAFT, Draft, World};

pub const BUFFER: usize = 1024 * 1024;

pub type Breakdown = fn(&mut World);

/// Topic `t` has a partition on each broker.
pub fn world(config: Config) -> World {
    let mut world = World::new(config, BUFFER, seeded());
    world.cluster.create_topic("t", BROKERS);
    world
}

pub fn to(partition: u32) -> Draft<'static> {
    Draft { placement: Placement::Partition(partition), awaited: true, ..DRAFT }
}

/// The producer has a connection to every broker.
pub fn warm(config: Config) -> World {
    let mut world = world(config);
    (0..BROKERS as u32).for_each(|partition| assert!(world.offer(to(partition)).is_ok()));
    world.drain();
    world.run_for(5000);
    world
}

/// Offers the drafts every 10 ms, and returns how many of each were refused.
pub fn flow<const N: usize>(world: &mut World, millis: Millis, drafts: [Draft; N]) -> [usize; N] {
    let mut refused = [0; N];
    for _ in 0..millis / 10 {
        refused
            .iter_mut()
            .zip(drafts)
            .for_each(|(count, it)| *count += usize::from(world.offer(it).is_err()));
        world.run_for(10);
    }
    refused
}
