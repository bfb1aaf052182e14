//! `$kafka_body`: the value that `kafka_pass` is making a record of, and what nginx makes of it.

mod last_match;
mod pool_growth;
mod request_body;
mod slots;

use std::cell::Cell;

use last_match::LastMatch;
use pool_growth::PoolGrowth;
use slots::Slot;

use super::Request;

thread_local! {
    /// The record's place in its request, and its value.
    static CURRENT: Cell<Option<(usize, *const [u8])>> = const { Cell::new(None) };
    /// How often nginx has asked for the current value.
    static READS: Cell<usize> = const { Cell::new(0) };
}

/// The variables of a configuration that `kafka_pass` has to look after.
pub struct VariablesInUse {
    /// Whether any directive but ours uses `$kafka_body`, or anything uses `$kafka_index`.
    has_value: bool,
    /// The indexes of those like `$arg_name`, which search the request anew for each use.
    searching: Vec<usize>,
    request_body: Option<usize>,
}

/// Evaluates a request's variables for each of its records, and no more often than that needs.
///
/// nginx keeps a variable's value for the whole request. One that is made from `$kafka_body`, as by
/// a `map`, has to be forgotten after each record, and the others must not be.
pub struct EachValue<'a> {
    records_left: usize,
    /// The variables that had no value before the first record, less those that have since been
    /// found not to depend on it.
    suspects: Vec<Suspect<'a>>,
    /// Each use of these would search the query string or the headers anew.
    pinned: Vec<Slot<'a>>,
    /// These two are kept only if there are several records.
    last_match: Option<LastMatch<'a>>,
    pool_growth: Option<PoolGrowth<'a>>,
}

/// An [`EachValue`] between two events, with its variables by their indexes.
#[derive(Default)]
pub struct PausedValues {
    records_left: usize,
    suspects: Vec<(usize, bool)>,
    pinned: Vec<usize>,
}

struct Suspect<'a> {
    slot: Slot<'a>,
    is_tested: bool,
}

/// What nginx did to evaluate one record's variables.
pub struct Effort {
    /// How often it read `$kafka_body`.
    pub reads: usize,
    /// Bytes that the request's pool grew by. They are measured only if there are several records.
    pub allocated: usize,
}

impl Request {
    /// The answer is the same for every request of a configuration.
    pub fn variables_in_use(&self) -> VariablesInUse {
        let find = |name: &[u8]| self.slots().position(|slot| slot.name() == name);
        let searches = |slot: &Slot| {
            slot.is_argument() || matches!(slot.name(), b"kafka_trace_id" | b"kafka_span_id")
        };
        VariablesInUse {
            has_value: find(b"kafka_body").or(find(b"kafka_index")).is_some(),
            searching: self.slots().filter(searches).map(Slot::index).collect(),
            request_body: find(b"request_body"),
        }
    }

    #[inline]
    pub fn for_each_value(&self, count: usize, in_use: &VariablesInUse) -> EachValue<'_> {
        let mut each = EachValue {
            records_left: count,
            suspects: Vec::new(),
            pinned: Vec::new(),
            last_match: None,
            pool_growth: None,
        };
        if count > 1 {
            let searching = in_use.searching.iter().filter_map(|&index| self.slot(index));
            each.pinned.extend(searching.filter(|slot| slot.pin()));
            each.last_match = LastMatch::of(self);
            each.pool_growth = Some(PoolGrowth::of(self));
        }
        if in_use.has_value {
            // Evaluated again, the id would be another.
            let unknown = self.slots().filter(|it| !it.is_known() && it.name() != b"request_id");
            each.suspects.extend(unknown.map(|slot| Suspect { slot, is_tested: false }));
        }
        each
    }

    /// `paused` is from this request, whose body has several records.
    pub fn resume_values(&self, paused: PausedValues) -> EachValue<'_> {
        let suspect = |(index, is_tested)| Some(Suspect { slot: self.slot(index)?, is_tested });
        EachValue {
            records_left: paused.records_left,
            suspects: paused.suspects.into_iter().filter_map(suspect).collect(),
            pinned: paused.pinned.into_iter().filter_map(|index| self.slot(index)).collect(),
            last_match: LastMatch::of(self),
            pool_growth: Some(PoolGrowth::of(self)),
        }
    }

    /// There is one only while a record is being made.
    pub fn current_index(&self) -> Option<usize> {
        READS.set(READS.get() + 1);
        CURRENT.get().map(|(index, _)| index)
    }

    /// The variable's own handler calls this. There is a value only while a record is being made.
    pub fn with_current_value<T>(&self, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        READS.set(READS.get() + 1);
        // SAFETY: the value is set only during `EachValue::with`, which borrows it and is further
        // up the stack. `read` cannot keep the borrow.
        read(CURRENT.get().map(|(_, value)| unsafe { &*value }))
    }
}

impl<'a> EachValue<'a> {
    /// Runs `render` while `$kafka_index` is `index` and `$kafka_body` is `value`.
    #[inline]
    pub fn with<T>(
        &mut self,
        index: usize,
        value: &[u8],
        render: impl FnOnce() -> T,
    ) -> (T, Effort) {
        struct Unset;
        impl Drop for Unset {
            fn drop(&mut self) {
                CURRENT.set(None);
            }
        }

        let _unset = Unset;
        CURRENT.set(Some((index, value)));
        READS.set(0);
        let result = render();
        let reads = READS.get();
        let allocated = self.pool_growth.as_mut().map_or(0, PoolGrowth::take);
        self.records_left = self.records_left.saturating_sub(1);
        if reads > 0 {
            self.forget_dependents();
        }
        self.restore_last_match();
        (result, Effort { reads, allocated })
    }

    pub fn pause(mut self) -> PausedValues {
        PausedValues {
            records_left: self.records_left,
            suspects: self.suspects.iter().map(|it| (it.slot.index(), it.is_tested)).collect(),
            pinned: self.pinned.drain(..).map(Slot::index).collect(),
        }
    }

    /// nginx does not record what a value was made from. So each variable that a record has needed
    /// is evaluated once more, alone, to see whether that leads to `$kafka_body`.
    fn forget_dependents(&mut self) {
        let mut untested = Vec::new();
        for suspect in &mut self.suspects {
            if self.records_left > 0 && !suspect.is_tested && suspect.slot.is_known() {
                suspect.is_tested = true;
                untested.push((suspect.slot, suspect.slot.value()));
            }
            suspect.slot.forget();
        }
        for (slot, value) in untested {
            if self.is_independent(slot, value) {
                // That also clears whatever it was made from, and the named groups that it has set.
                self.suspects.retain(|suspect| !suspect.slot.is_known());
            }
            for suspect in &self.suspects {
                suspect.slot.forget();
            }
        }
    }

    /// Evaluates the variable, whose value in the last record was `before`.
    fn is_independent(&self, slot: Slot<'a>, before: Option<&[u8]>) -> bool {
        self.restore_last_match();
        READS.set(0);
        let again = slot.evaluate();
        // A `map` of `$kafka_body` may set that group for another record.
        let needs_unset_group = self.suspects.iter().any(|it| it.slot.may_be_unset_group());
        READS.get() == 0 && again == before && !needs_unset_group
    }

    /// A `map` that matches replaces `$1`.
    fn restore_last_match(&self) {
        if let Some(last_match) = &self.last_match {
            last_match.restore();
        }
    }
}

impl Drop for EachValue<'_> {
    fn drop(&mut self) {
        for slot in &self.pinned {
            slot.unpin();
        }
    }
}
