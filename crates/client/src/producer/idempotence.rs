//! Idempotence: the producer id, its epochs, and each partition's sequence.
//!
//! A broker acknowledges and discards a batch whose numbers it remembers, without comparing the
//! records. So numbers are never used twice for a partition: whenever one stops counting, the
//! epoch that it counted under is not handed out again.
//!
//! Replayed records have a producer id of their own, so that their sequences can be written to disk
//! while live batches go on.
//!
//! A cluster that was wiped gives out the same ids again, perhaps to someone else. That can only
//! have happened while a connection was down. So after an interruption, a count begins only under
//! a newer id, and goes on only once its topic is seen to be the same one.

use super::context::Context;
use super::ids::Lane;
use super::purpose::{IdQuery, Purpose};
use crate::network::{Fault, NodeId};
use crate::report::{Notices, Outage};
use crate::wire::batch::Sequence;
use crate::wire::{Api, ErrorCode, init_producer_id};
use crate::{Acks, Backoff, Cause, Config, ErrorKind, IdempotenceMode, Level, Millis};

pub(crate) struct Idempotence {
    setting: IdempotenceMode,
    /// A live lane starts with the first, and a replay's with the second.
    current: [Option<ProducerId>; 2],
    /// A replay's lane has had to wait for an id.
    is_replay_waiting: bool,
    /// It rises when no partition may carry on with its count.
    generation: u32,
    /// The cluster refuses idempotence, so a partition without a count does without one.
    is_refused: bool,
    /// The log's last word is that idempotence is off.
    has_warned: bool,
    failures: u32,
    failing_since: Option<Millis>,
    retry_at: Millis,
    outage: Outage,
}

#[derive(Clone, Copy)]
struct ProducerId {
    start: Sequence,
    /// The network had seen so many interruptions when it was asked for.
    interruptions: u64,
}

/// How a partition's next batch can go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Numbers {
    Given(Sequence),
    None,
    /// It must wait for a producer id.
    Pending,
}

/// What asking for a producer id means for the partitions that wait for one.
pub(crate) enum IdOutcome {
    Pending,
    /// They can go, with the id or without idempotence.
    Decided,
    /// They go on waiting, though the refusal is meant to last.
    Refused(Cause),
}

/// The numbers of a partition's next batch.
#[derive(Clone, Copy)]
pub(crate) struct SequenceState {
    next: Sequence,
    generation: u32,
}

impl SequenceState {
    /// Sequences wrap from 2³¹ − 1 to 0.
    pub fn advance(&mut self, records: usize) {
        self.next.first = self.next.first.wrapping_add(records as i32) & i32::MAX;
    }
}

impl Idempotence {
    pub fn new(config: &Config) -> Self {
        Self {
            setting: if config.acks == Acks::All {
                config.idempotence
            } else {
                IdempotenceMode::Off
            },
            current: [None; 2],
            is_replay_waiting: false,
            generation: 0,
            is_refused: false,
            has_warned: false,
            failures: 0,
            failing_since: None,
            retry_at: 0,
            outage: Outage::default(),
        }
    }

    pub fn is_off(&self) -> bool {
        self.setting == IdempotenceMode::Off
    }

    /// `interruptions` are those before the batch's connection was opened.
    pub fn numbers(
        &mut self,
        lane: Lane,
        sequence_state: &mut Option<SequenceState>,
        interruptions: u64,
    ) -> Numbers {
        sequence_state.take_if(|sequence_state| sequence_state.generation != self.generation);
        if sequence_state.is_none() {
            let current = &mut self.current[usize::from(lane == Lane::REPLAY)];
            current.take_if(|id| id.interruptions < interruptions);
            self.is_replay_waiting |= lane == Lane::REPLAY && current.is_none();
            *sequence_state =
                current.map(|id| SequenceState { next: id.start, generation: self.generation });
        }
        match sequence_state {
            Some(sequence_state) => Numbers::Given(sequence_state.next),
            None if self.is_refused || self.is_off() => Numbers::None,
            None => Numbers::Pending,
        }
    }

    /// Ends a partition's count. Other partitions carry on under their own epochs.
    pub fn retire(&mut self, ended: Option<SequenceState>) {
        let Some(SequenceState { next, .. }) = ended else { return };
        for current in &mut self.current {
            let is_its = |id: &mut ProducerId| id.start == Sequence { first: 0, ..next };
            if let Some(ProducerId { start, interruptions }) = current.take_if(is_its)
                && let Some(epoch) = start.epoch.checked_add(1)
            {
                *current = Some(ProducerId { start: Sequence { epoch, ..start }, interruptions });
            }
        }
    }

    /// No count begins under this id any more. It is not ours, or someone else may repeat a batch
    /// under it, which a later epoch would fence.
    pub fn discard(&mut self, producer_id: i64) {
        for current in &mut self.current {
            current.take_if(|id| id.start.producer_id == producer_id);
        }
    }

    /// The counts that begin from now on do so under a new id.
    pub fn renew(&mut self) {
        self.current = [None; 2];
    }

    /// Ends every partition's count.
    pub fn start_over(&mut self) {
        self.renew();
        self.generation += 1;
    }

    /// A refusal may have been lifted.
    pub fn ask_again(&mut self) {
        self.retry_at = 0;
    }

    /// Only a delivery shows that the cluster takes numbered batches again.
    pub fn note_delivery(&mut self, sequence: Sequence, notices: &mut Notices) {
        let is_its = |id: &ProducerId| id.start.producer_id == sequence.producer_id;
        if self.has_warned && self.current.iter().flatten().any(is_its) {
            self.has_warned = false;
            notices.push(Level::Warning, "idempotence is on again".into());
        }
    }

    /// Asks for a producer id, if one is needed and its time has come.
    pub fn send_request(&mut self, cx: &mut Context, now: Millis) -> IdOutcome {
        if !self.needs_id() || !cx.wake.reached(self.retry_at, now) {
            return IdOutcome::Pending;
        }
        let is_asking = |request: &Purpose| matches!(request, Purpose::ProducerId(_));
        let Some((id, versions)) = cx.connection_to_ask(is_asking, now) else {
            return IdOutcome::Pending;
        };
        let query =
            IdQuery { generation: self.generation, interruptions: cx.network.interruptions() };
        match (versions.init_producer_id, cx.network.connection_mut(id)) {
            (Some(version), Some(connection)) => {
                let bytes = init_producer_id::request(version, &cx.config.client_id);
                connection.send(bytes, Purpose::ProducerId(query), true, now);
                IdOutcome::Pending
            }
            _ => self.note_refusal(id.node, ErrorCode::UNSUPPORTED_VERSION, cx, now),
        }
    }

    pub fn handle_answer(
        &mut self,
        response: init_producer_id::Response,
        query: IdQuery,
        node: NodeId,
        cx: &mut Context,
        now: Millis,
    ) -> Result<IdOutcome, Fault> {
        let init_producer_id::Response { error, producer_id, epoch } = response;
        if error == ErrorCode::NONE && (producer_id < 0 || epoch < 0) {
            return Err(Fault::Malformed(Api::InitProducerId));
        } else if !self.needs_id() || query.generation != self.generation {
            return Ok(IdOutcome::Pending);
        } else if error != ErrorCode::NONE {
            return Ok(self.note_refusal(node, error, cx, now));
        }
        let start = Sequence { producer_id, epoch, first: 0 };
        let is_for_replay = self.current[0].is_some();
        self.current[usize::from(is_for_replay)] =
            Some(ProducerId { start, interruptions: query.interruptions });
        self.is_replay_waiting &= !is_for_replay;
        (self.is_refused, self.failures, self.failing_since) = (false, 0, None);
        self.outage.end("idempotence recovered", &mut cx.notices, now);
        Ok(IdOutcome::Decided)
    }

    /// A broker has refused a batch for having numbers. Returns whether it may go without them.
    pub fn stop_numbering(
        &mut self,
        node: NodeId,
        code: ErrorCode,
        cx: &mut Context,
        now: Millis,
    ) -> bool {
        let may_fall_back = self.setting == IdempotenceMode::Preferred;
        if may_fall_back {
            self.fall_back(&cx.network.describe(node), code, &mut cx.notices);
            self.start_over();
            self.retry_at = now + longest_pause_without_id(&cx.config);
        }
        may_fall_back
    }

    fn needs_id(&self) -> bool {
        let [live, replay] = self.current.map(|id| id.is_none());
        !self.is_off() && (live || (replay && self.is_replay_waiting))
    }

    fn note_refusal(
        &mut self,
        node: NodeId,
        code: ErrorCode,
        cx: &mut Context,
        now: Millis,
    ) -> IdOutcome {
        let broker = cx.network.describe(node);
        // A refusal that should pass and does not is as good as one that is meant to last.
        let is_lasting = !code.is_retriable()
            || now >= *self.failing_since.get_or_insert(now) + cx.config.request_timeout;
        if is_lasting && self.setting == IdempotenceMode::Preferred {
            self.fall_back(&broker, code, &mut cx.notices);
        }
        let mut backoff = cx.config.retry_backoff;
        if self.is_refused {
            backoff = Backoff { max: longest_pause_without_id(&cx.config), ..backoff };
        }
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + backoff.after(self.failures, &mut cx.rng);
        cx.wake.at_once();
        if self.is_refused {
            return IdOutcome::Decided;
        }
        let text = format!("{broker} gives no producer id, which idempotence needs: {code}");
        let grace = if is_lasting { 0 } else { Outage::ROUTINE };
        self.outage.fail(ErrorKind::Broker, text.clone(), code, grace, &mut cx.notices, now);
        if is_lasting {
            return IdOutcome::Refused(Cause::Broker { code, text: text.into() });
        }
        IdOutcome::Pending
    }

    fn fall_back(&mut self, broker: &str, code: ErrorCode, notices: &mut Notices) {
        self.is_refused = true;
        self.outage = Outage::default();
        if !std::mem::replace(&mut self.has_warned, true) {
            let text = format!(
                "{broker} refuses idempotence with {code}: continuing without it, so a retry can \
                 duplicate records"
            );
            notices.push(Level::Warning, text);
        }
    }
}

/// While records flow without idempotence, asking for it again is not urgent.
fn longest_pause_without_id(config: &Config) -> Millis {
    config.metadata_max_age.max(config.retry_backoff.max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idempotence(epoch: i16) -> Idempotence {
        let start = Sequence { producer_id: 7, epoch, first: 0 };
        let current = [Some(ProducerId { start, interruptions: 0 }), None];
        Idempotence { current, ..Idempotence::new(&Config::default()) }
    }

    fn sequence(
        idempotence: &mut Idempotence,
        sequence_state: &mut Option<SequenceState>,
    ) -> Sequence {
        match idempotence.numbers(Lane::LIVE, sequence_state, 0) {
            Numbers::Given(sequence) => sequence,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn after_an_interruption_a_count_goes_on_but_none_begins_under_the_old_id() {
        let (mut idempotence, mut begun) = (idempotence(0), None);
        let first = sequence(&mut idempotence, &mut begun);
        assert_eq!(idempotence.numbers(Lane::LIVE, &mut begun, 1), Numbers::Given(first));
        assert!(!idempotence.needs_id());
        assert_eq!(idempotence.numbers(Lane::LIVE, &mut None, 1), Numbers::Pending);
        assert!(idempotence.needs_id());
    }

    #[test]
    fn a_replay_never_counts_under_the_live_id() {
        let mut idempotence = idempotence(0);
        assert!(!idempotence.needs_id());
        assert_eq!(idempotence.numbers(Lane::REPLAY, &mut None, 0), Numbers::Pending);
        assert!(idempotence.needs_id());
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let (mut idempotence, mut sequence_state) = (idempotence(0), None);
        sequence(&mut idempotence, &mut sequence_state);
        for (records, first) in
            [(i32::MAX - 2, i32::MAX - 2), (2, i32::MAX), (1, 0), (i32::MAX, i32::MAX), (5, 4)]
        {
            sequence_state.as_mut().unwrap().advance(records as usize);
            assert_eq!(sequence(&mut idempotence, &mut sequence_state).first, first);
        }
    }

    #[test]
    fn a_retired_epoch_is_not_reused_and_the_last_one_needs_a_new_id() {
        let (mut idempotence, mut one, mut other) = (idempotence(i16::MAX - 1), None, None);
        sequence(&mut idempotence, &mut one);
        sequence(&mut idempotence, &mut other);
        idempotence.retire(one.take());
        assert_eq!(sequence(&mut idempotence, &mut one).epoch, i16::MAX);
        assert_eq!(sequence(&mut idempotence, &mut other).epoch, i16::MAX - 1);
        idempotence.retire(other.take());
        assert!(!idempotence.needs_id());
        idempotence.retire(one.take());
        assert!(idempotence.needs_id());
    }
}
