//! A driver's care for the orphans of its cluster: what a killed worker left, or one that exited
//! while Kafka was down.

use ngx_kafka_client::{Admission, Millis, Producer, Reason};
use ngx_kafka_store::Claim;
use ngx_kafka_store::spool::Stamp;

use super::account::Account;
use super::orphan::Orphan;
use crate::nginx::{Ringer, log};
use crate::shared::{self, Field};

/// Rings being read at once, each on a thread.
const MAX_READING: usize = 4;

#[derive(Default)]
pub struct Adoption {
    orphans: Vec<Orphan>,
    /// Nothing could move last time, so there is no need to look before the next tick.
    is_resting: bool,
}

impl Adoption {
    /// A worker that a reload is replacing leaves them to those with the new configuration, but
    /// for the one whose token its spool is `claiming`.
    pub fn look_around(&mut self, account: &Account, ringer: &Ringer, claiming: Option<u64>) {
        self.is_resting = false;
        if !shared::is_current_generation() {
            return self.orphans.retain(|it| it.is_being_read() || claiming == Some(it.token()));
        }
        self.orphans.retain(|orphan| !orphan.has_failed());
        let room =
            MAX_READING.saturating_sub(self.orphans.iter().filter(|it| !it.is_counted()).count());
        let claims =
            shared::slots_of(&account.name).filter_map(|(number, _)| shared::claim_orphan(number));
        self.orphans.extend(claims.take(room).filter_map(|claim| Orphan::new(claim, ringer)));
    }

    pub fn has_work(&self) -> bool {
        self.orphans.iter().any(|it| {
            if it.is_counted() { !self.is_resting && it.records() > 0 } else { !it.is_being_read() }
        })
    }

    pub fn is_counting(&self) -> bool {
        self.orphans.iter().any(|orphan| !orphan.is_counted() && !orphan.has_failed())
    }

    /// Whether an orphan has records that an exit would leave in memory.
    pub fn holds_records(&self) -> bool {
        self.orphans.iter().any(|orphan| !orphan.is_counted() || orphan.records() > 0)
    }

    /// `spool` is the checksum of the cluster's directory, with whether records can go there now.
    /// Returns whether there may be more to do at once.
    pub fn work(
        &mut self,
        account: &Account,
        producer: &mut Producer,
        spool: Option<(u64, bool)>,
        transfers: &Claim,
        now: Millis,
    ) -> bool {
        for orphan in &mut self.orphans {
            let Some(is_damaged) = orphan.count() else { continue };
            let damage = (Reason::Corrupt, "the buffer of a worker that has gone is damaged");
            account.recount(producer, is_damaged.then_some(damage), transfers);
            if spool.is_none_or(|(path, _)| path != orphan.slot().get(Field::SpoolPath)) {
                let why = "they are in a \"spool\" directory that the cluster no longer has";
                producer.count_loss(orphan.forget_spool(), false, Reason::Shutdown, why);
                account.publish(producer);
            }
            if orphan.records() > 0 {
                let (name, records) = (&account.name, orphan.records());
                let text = format!("adopting {records} records of a worker that has gone");
                log::cluster(log::NOTICE, name, &text);
            }
        }

        // One at a time keeps an event short; one that cannot move gives way to the next.
        let only_flowing = spool.is_none_or(|(_, has_room)| !has_room);
        let (mut fed, mut lacks_room) = (None, false);
        for orphan in &mut self.orphans {
            match orphan.feed(producer, only_flowing, now) {
                Admission::Taken => fed = Some(&*orphan),
                admission => lacks_room |= admission == Admission::NoRoom,
            }
            if fed.is_some() {
                break;
            }
        }
        account.publish(producer);
        let has_fed = fed.inspect(|orphan| orphan.publish()).is_some();
        self.is_resting = !has_fed && !lacks_room;
        self.close_empty();
        has_fed
    }

    /// A token whose files the spool is about to take over, and the last stamp that its worker saw.
    pub fn begin_claim(&self) -> Option<(u64, Stamp)> {
        let orphan = self.orphans.iter().find(|it| it.is_counted() && it.token() != 0)?;
        let stamp = Stamp(orphan.slot().get(Field::SpoolStamp));
        // If this attempt is cut short, the next must not take what it has moved for lost.
        orphan.slot().set(Field::SpoolStamp, Stamp::UNKNOWN.0);
        Some((orphan.token(), stamp))
    }

    /// The spool has taken over the token's files. Returns how many records they should have.
    pub fn release_token(&mut self, token: u64) -> usize {
        let orphan = self.orphans.iter().find(|orphan| orphan.token() == token);
        let expected = orphan.map_or(0, Orphan::forget_spool);
        self.close_empty();
        expected
    }

    fn close_empty(&mut self) {
        self.orphans.extract_if(.., |orphan| orphan.is_empty()).for_each(Orphan::close);
    }
}
