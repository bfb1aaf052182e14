//! What the module keeps about a request, through internal redirects, until the request is freed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ngx_kafka_client::Delivery;

use super::pass::Waiting;
use super::ready::Probe;
use crate::nginx::http::{Captured, ContextKey, Request};

pub static CONTEXT: ContextKey<RequestContext> = ContextKey::unbound();

#[derive(Default)]
pub struct RequestContext {
    pub request_body: Captured,
    pub response_body: Captured,
    /// What became of the last record of `kafka_pass`, once that is known.
    pub(super) last: Cell<Option<Result<Delivery, &'static str>>>,
    /// A `kafka_pass` has ended in 504, so no later one can say that nothing was written.
    pub(super) may_have_written: Cell<bool>,
    pub(super) wait: RefCell<Option<Waiting>>,
    pub(super) probe: RefCell<Option<Rc<Probe>>>,
}

impl RequestContext {
    #[inline]
    pub fn of(request: &Request) -> Option<&Self> {
        CONTEXT.get(request)
    }

    /// Returns `None` when there is no memory.
    pub fn of_or_new(request: &Request) -> Option<&Self> {
        CONTEXT.get_or_new(request)
    }
}
