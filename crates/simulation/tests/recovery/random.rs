//! One seed: random settings, load and faults, then calm, then the audit.

use std::collections::BTreeSet;
use std::hash::Hasher;

use ngx_kafka_client::*;
use ngx_kafka_recovery::{Role, Settings, SpoolSettings};
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::{Rng, pick};

use crate::audit::{AT_REST, Doubt, check_numbers};
use crate::disk::Volume;
use crate::kernel::{self, Trap};
use crate::model_disk::Model;
use crate::threads::EPOCH;
use crate::world::{Draft, World};

const ROUNDS: usize = 40;
const TOPICS: [&str; 2] = ["a", "b"];
const BUFFERS: [usize; 2] = [16 * 1024, 64 * 1024];
const DAY: Millis = 24 * 3_600_000;
/// A spool of this size has room for all that a run sends.
pub const ROOMY: usize = 2 * 1024 * 1024;

/// Where a worker can be killed in the middle of its work. It can panic at the first eight.
pub const STEPS: [&str; 24] = [
    "commit",
    "dispatch",
    "answer",
    "delivered",
    "export",
    "import",
    "transfer",
    "claimed",
    "published",
    "tagged",
    "settled",
    "failed",
    "free",
    "leased",
    "taken",
    "balance",
    "metadata",
    "publish",
    "field",
    "disk create",
    "disk write",
    "disk sync",
    "disk rename",
    "disk remove",
];

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub kills: BTreeSet<&'static str>,
    pub has_killed_adopter: bool,
    /// Nothing has happened that excuses a duplicate.
    pub is_exact: bool,
    trace: u64,
}

/// What may happen to nginx in a run. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Upheaval {
    Reloads,
    Kills,
    Restarts,
    Disasters,
}

struct Run {
    world: World,
    rng: Rng,
    upheaval: Upheaval,
    /// Brokers may forget producers, lower their limits, and have their topics made anew.
    is_kafka_forgetful: bool,
    /// So many of sixteen records are awaited.
    awaited: u8,
    /// So many of 64 are ones that brokers reject.
    poison: u8,
    buffer: usize,
    /// These are the spool's files as they were at some time.
    backup: Vec<(String, Vec<u8>)>,
    /// The size of the spool, if there is one.
    spool: Option<usize>,
    name: String,
}

pub fn run(seed: u64) -> Summary {
    let mut run = Run::new(Rng::with_seed(seed));
    run.start_master();
    for _ in 0..ROUNDS {
        run.offer();
        run.world.start_workers();
        match run.rng.u8(..12) {
            0..2 => run.disturb_kafka(),
            2..5 => run.disturb_nginx(),
            _ => {}
        }
        let pause = pick(&mut run.rng, &[0, 1, 2, 5, 20, 100, 300, 700, 2500]);
        run.world.run_for(pause);
        run.world.check_balance();
        if run.rng.u8(..40) == 0 {
            run.backup = run.world.volume.model.files();
        }
        if run.world.masters.is_empty() {
            run.start_master();
        }
    }
    run.heal();
    run.world.volume.is_full.set(false);
    run.world.run_until("a stop ends", |world| world.masters.iter().all(|it| !it.is_stopping));
    if run.world.masters.is_empty() {
        run.start_master();
    }
    run.world.finish();
    if !run.backup.is_empty() {
        run.restore_backup();
    }
    let World { audit, has_killed_adopter, network, .. } = &run.world;
    Summary {
        kills: audit.kills.clone(),
        has_killed_adopter: *has_killed_adopter,
        is_exact: audit.doubts.is_empty(),
        trace: network.trace.finish(),
    }
}

impl Run {
    fn new(mut rng: Rng) -> Self {
        let latency = pick(&mut rng, &[0, 0, 0, 30, 500, 1300, 5000]);
        let config = Config {
            idempotence: if rng.u8(..20) == 0 {
                IdempotenceMode::Off
            } else {
                IdempotenceMode::Required
            },
            compression: (rng.u8(..4) == 0)
                .then_some(Compression { codec: Codec::Lz4, level: None }),
            linger: pick(&mut rng, &[0, 100, 100]),
            max_request_size: pick(&mut rng, &[2500, 20_000]),
            send_rate: SendRate { bytes: None, records: (rng.u8(..10) == 0).then_some(100) },
            // The handshake can take two round trips.
            connect_timeout: pick(&mut rng, &[1000, 10_000]) + 2 * latency,
            request_timeout: pick(&mut rng, &[3000, 30_000]) + latency,
            auto_create_topics: AutoCreate::Off,
            ..Config::default()
        };
        let mut world = World::new(config, rng.fork());
        if world.config.idempotence == IdempotenceMode::Off {
            world.audit.doubts.insert(Doubt::NoIdempotence);
        }
        for topic in TOPICS {
            world.cluster.create_topic(topic, rng.usize(1..4));
        }
        let rules = &mut world.cluster.rules;
        rules.errors = vec![6, 7, 19, 20];
        rules.latency = pick(&mut rng, &[0, latency / 2, latency]);
        rules.produce_latency = latency - rules.latency;
        let spool = pick(&mut rng, &[None, Some(48 * 1024), Some(ROOMY), Some(ROOMY), Some(ROOMY)]);
        world.disk_latency = pick(&mut rng, &[0, 2, 10, 400]);
        world.has_good_spool = spool == Some(ROOMY) && world.disk_latency <= 10;
        use Upheaval::*;
        let upheaval = pick(&mut rng, &[Reloads, Kills, Kills, Restarts, Restarts, Disasters]);
        world.tell(format_args!("{upheaval:?}, latency {latency}, disk {}", world.disk_latency));
        let is_kafka_forgetful = rng.u8(..5) == 0;
        if is_kafka_forgetful && rng.u8(..3) == 0 {
            world.record_age = DAY + 1;
            world.audit.doubts.insert(Doubt::ForgottenProducer);
        }
        let poison = pick(&mut rng, &[0, 0, 0, 0, 0, 0, 0, 4]);
        world.audit.doubts.extend((poison > 0).then_some(Doubt::RejectedRecord));
        Self {
            is_kafka_forgetful,
            poison,
            awaited: pick(&mut rng, &[0, 0, 2]),
            buffer: pick(&mut rng, &BUFFERS),
            backup: Vec::new(),
            name: "default".into(),
            world,
            rng,
            upheaval,
            spool,
        }
    }

    fn settings(&mut self) -> Settings {
        let rng = &mut self.rng;
        let after = pick(rng, &[0, 2_000, 3_600_000]);
        if rng.u8(..10) == 0 {
            let before = std::mem::replace(&mut self.buffer, pick(rng, &BUFFERS));
            self.world.audit.doubts.extend((self.buffer < before).then_some(Doubt::SmallerLimit));
        }
        Settings {
            name: self.name.clone(),
            role: Role::Worker,
            buffer: self.buffer,
            spool: self.spool.map(|max_size| spool(max_size, after)),
            drain_timeout: pick(rng, &[0, 1_000, 10_000]),
        }
    }

    fn start_master(&mut self) {
        let settings = self.settings();
        self.world.start_master(settings, self.rng.usize(1..=2));
    }

    fn offer(&mut self) {
        for _ in 0..pick(&mut self.rng, &[0, 1, 3, 6, 30]) {
            let serving = self.world.workers.iter().filter(|it| it.serves_until > self.world.now);
            let Some(id) = self.rng.choice(serving.map(|it| it.id).collect::<Vec<_>>()) else {
                return;
            };
            let key = [self.rng.u8(..8)];
            let draft = Draft {
                topic: pick(&mut self.rng, &TOPICS),
                key: self.rng.bool().then_some(&key),
                len: pick(&mut self.rng, &[1, 40, 400]),
                is_awaited: self.rng.u8(..16) < self.awaited,
                is_poison: self.rng.u8(..64) < self.poison,
            };
            self.world.offer(id, draft);
        }
    }

    fn disturb_kafka(&mut self) {
        let broker = self.rng.usize(..BROKERS);
        let fault = self.rng.u8(..if self.is_kafka_forgetful { 20 } else { 14 });
        self.world.tell(format_args!("fault {fault} of Kafka"));
        let World { cluster, network, now, .. } = &mut self.world;
        match fault {
            0..3 => {
                for broker in 0..BROKERS {
                    network.kill_broker(broker, cluster, *now);
                }
            }
            3 => network.kill_broker(broker, cluster, *now),
            4 => cluster.brokers[broker].is_frozen = true,
            5 => network.break_sockets(broker, *now),
            6 => cluster.topic(pick(&mut self.rng, &TOPICS)).is_forbidden = true,
            7 => cluster.rules.error_rate = 30,
            // What was sent may still be carried out, and no answer comes.
            8..10 => network.sockets.values_mut().for_each(|socket| socket.is_broken = true),
            10..14 => self.heal(),
            _ => self.make_kafka_forget(),
        }
    }

    fn make_kafka_forget(&mut self) {
        let World { cluster, network, audit, now, .. } = &mut self.world;
        let doubt = match self.rng.u8(..6) {
            0 => {
                let code = pick(&mut self.rng, &[47, 59]);
                cluster.logs.values_mut().for_each(|log| log.disown_producers(code));
                Doubt::ForgottenProducer
            }
            1..3 => {
                let a_day_ago = (EPOCH + *now - DAY) as i64;
                return cluster.logs.values_mut().for_each(|log| log.expire_producers(a_day_ago));
            }
            3 => {
                cluster.rules.max_batch = 1500;
                Doubt::SmallerLimit
            }
            4 => {
                cluster.create_topic(pick(&mut self.rng, &TOPICS), self.rng.usize(1..4));
                Doubt::ReplacedTopic
            }
            _ => {
                // The cluster is wiped, and someone else has been given all the old producer ids.
                for broker in 0..BROKERS {
                    network.kill_broker(broker, cluster, *now);
                }
                for name in TOPICS {
                    cluster.create_topic(name, 3);
                    for key in (0..3).map(|index| (cluster.view.topics[name].id, index)) {
                        cluster.logs.entry(key).or_default().taken_ids = cluster.next_producer_id;
                    }
                }
                Doubt::ReplacedTopic
            }
        };
        audit.doubts.insert(doubt);
        self.world.tell(format_args!("that is {doubt:?}"));
    }

    /// Its records have all arrived long ago. What matters is that its numbers harm no others.
    fn restore_backup(&mut self) {
        self.world.tell(format_args!("the spool is restored"));
        self.world.volume = Volume::with(Model::with_files(std::mem::take(&mut self.backup)));
        self.start_master();
        self.world.drain();
        check_numbers(&self.world.cluster);
    }

    fn heal(&mut self) {
        let cluster = &mut self.world.cluster;
        for broker in 0..BROKERS {
            cluster.revive(broker);
        }
        for topic in TOPICS {
            cluster.topic(topic).is_forbidden = false;
        }
        cluster.rules.error_rate = 0;
    }

    fn disturb_nginx(&mut self) {
        let is_running = matches!(&self.world.masters[..], [master] if !master.is_stopping);
        let choices = match self.upheaval {
            Upheaval::Reloads => 2,
            Upheaval::Kills => 10,
            Upheaval::Restarts => 14,
            Upheaval::Disasters => 19,
        };
        match self.rng.u8(..choices) {
            0..2 if is_running => self.reload(),
            2..4 => {
                let ids: Vec<_> = self.world.workers.iter().map(|it| it.id).collect();
                if let Some(id) = self.rng.choice(ids) {
                    self.world.kill(id, AT_REST);
                    self.world.start_workers();
                    let trap = self.rng.bool().then(|| self.adopters_trap());
                    kernel::set_trap(trap);
                }
            }
            4..10 => {
                self.world.later_traps =
                    (0..self.rng.u8(..3)).map(|_| self.adopters_trap()).collect();
                kernel::set_trap(Some(self.trap()));
            }
            10..12 if is_running => self.stop(false),
            12 if is_running => self.stop(true),
            13 if is_running => {
                self.start_master();
                self.stop(false);
            }
            14..17 => self.world.kill_all(self.rng.bool()),
            17 => {
                self.world.volume.is_full.update(|is_full| !is_full);
                self.world.has_good_spool = false;
                self.world.audit.doubts.insert(Doubt::FullDisk);
            }
            18 if is_running => {
                self.name.push('+');
                self.reload();
            }
            _ => {}
        }
    }

    /// It springs soon after a death, when it is mostly the adopter that has work to do.
    fn adopters_trap(&mut self) -> Trap {
        let step = pick(
            &mut self.rng,
            &[
                None,
                None,
                Some("field"),
                Some("import"),
                Some("taken"),
                Some("transfer"),
                Some("claimed"),
                Some("disk rename"),
            ],
        );
        let passes = self.rng.u32(..if matches!(step, None | Some("field")) { 120 } else { 3 });
        Trap { step, passes, is_panic: false }
    }

    fn trap(&mut self) -> Trap {
        let index = self.rng.usize(..STEPS.len() + 4);
        let step = STEPS.get(index).copied();
        let is_frequent = matches!(step, None | Some("publish" | "field" | "free"));
        let passes = self.rng.u32(..if is_frequent { 60 } else { 3 });
        let is_panic = index < 8 && self.rng.u8(..8) == 0;
        Trap { step, passes, is_panic }
    }

    fn reload(&mut self) {
        let settings = self.settings();
        self.world.reconfigure(settings, self.rng.usize(1..=2));
        self.quit_workers();
        self.world.start_workers();
    }

    /// Stops the oldest master.
    fn stop(&mut self, is_fast: bool) {
        self.world.tell(format_args!("the master stops; fast: {is_fast}"));
        self.world.masters[0].is_stopping = true;
        if !is_fast {
            return self.quit_workers();
        }
        for id in self.world.workers_of(self.world.masters[0].id) {
            let _ = self.world.with_worker(id, |worker, outside| worker.stop(true, outside.now));
        }
    }

    fn quit_workers(&mut self) {
        let now = self.world.now;
        let timeout = pick(&mut self.rng, &[Millis::MAX, Millis::MAX, now + 500, now + 3_000]);
        for id in self.world.workers_of(self.world.masters[0].id) {
            let serves_until = now + pick(&mut self.rng, &[0, 0, 300, 8_000]);
            let _ = self.world.with_worker(id, |worker, _| worker.quit(serves_until, timeout, now));
        }
    }
}

pub fn spool(max_size: usize, after: Millis) -> SpoolSettings {
    SpoolSettings { path: "spool".into(), path_checksum: 1, max_size, after, max_age: None }
}
