//! Keeps what a body's records cost in proportion to the body.
//!
//! Each line makes a record, and each record may repeat what the client has sent only once, such as
//! a long header. Without a limit, a request would cost its lines times its headers.

use std::cell::{Cell, OnceCell};

use ngx_kafka_render::{Scratch, TraceParent, Value, Variables};

use super::answer::Refusal;
use crate::http::parts::{self, Part};
use crate::http::variables::Variable;
use crate::nginx::http::{Effort, Request};

/// The variables of a body's records may take this much, and `PER_BYTE` for each byte of the body.
const BASE: usize = 1024 * 1024;
const PER_BYTE: usize = 64;
/// A `map` of a line copies it a few times. How many such maps there are is not the client's choice.
const COPIES_PER_READ: usize = 8;

/// It counts the bytes of the values that are used, and of what nginx allocates to evaluate them.
pub struct Budget {
    allowed: usize,
    spent: Cell<usize>,
}

/// The variables as one record sees them. It charges the budget for what it gives out.
pub struct RecordVariables<'a, 'r> {
    pub request: &'r Request,
    pub value: &'a [u8],
    pub budget: &'a Budget,
    pub trace: &'a Trace<'r>,
}

/// Finding these takes a search of all the headers, so it is done once for a body.
#[derive(Default)]
pub struct Trace<'r> {
    header: OnceCell<Option<&'r [u8]>>,
    parsed: OnceCell<Option<TraceParent<'r>>>,
}

impl Budget {
    pub fn for_body(len: usize) -> Self {
        Self { allowed: BASE + PER_BYTE * len, spent: Cell::new(0) }
    }

    pub fn charge(&self, bytes: usize) {
        self.spent.set(self.spent.get() + bytes);
    }

    pub fn charge_evaluation(&mut self, effort: Effort, value: &[u8]) {
        self.allowed += COPIES_PER_READ * effort.reads * value.len();
        self.charge(effort.allocated);
    }

    pub fn is_spent(&self) -> bool {
        self.spent.get() > self.allowed
    }

    pub fn refusal() -> Refusal {
        let message = format!(
            "the records would repeat over {PER_BYTE} times the body's size from the rest of the \
             request: send fewer lines, or shorter headers and a shorter URL"
        );
        Refusal::new(413, "too_large", message)
    }
}

impl<'r> Trace<'r> {
    #[inline(never)]
    fn header(&self, request: &'r Request) -> Option<&'r [u8]> {
        *self.header.get_or_init(|| parts::traceparent(request))
    }

    #[inline(never)]
    fn parsed(&self, request: &'r Request) -> Option<TraceParent<'r>> {
        *self.parsed.get_or_init(|| TraceParent::parse(self.header(request)?))
    }
}

impl Variables<Variable> for RecordVariables<'_, '_> {
    #[inline]
    fn get<'a>(&'a self, variable: Variable, scratch: &'a mut Scratch) -> Value<'a> {
        let Self { request, trace, .. } = self;
        let value = match variable {
            Variable::Body => return Value::Text(self.value),
            Variable::Part(Part::TraceParent) => trace.header(request).into(),
            Variable::Part(Part::TraceId) => trace.parsed(request).map(|it| it.trace_id).into(),
            Variable::Part(Part::SpanId) => trace.parsed(request).map(|it| it.span_id).into(),
            _ => request.get(variable, scratch),
        };
        if let Value::Text(text) = value {
            self.budget.charge(text.len());
        }
        value
    }
}
