//! `kafka_pass`: a request's body becomes records, and the answer says what became of them.
//!
//! A small body is read and queued in the event that brings its end. Any other is `sliced`.

mod answer;
mod body;
mod cost;
pub(super) mod field;
mod headers;
mod records;
mod settings;
mod sliced;
mod spare;
mod wait;

use std::rc::Rc;

use answer::Refusal;
use body::Reading;
use ngx_kafka_body::{Error, Shape};
use ngx_kafka_client::{Reason, Sender};
use records::{AT_ONCE_BYTES, Submission};
pub(super) use settings::Pass;
use wait::Wait;
pub(super) use wait::Waiting;

use super::{Content, Location, Main, Step};
use crate::nginx::clock;
use crate::nginx::http::{Method, Request, Verdict};

impl Pass {
    /// Refuses what it can before the body is read, and so before `100 Continue`.
    pub(super) fn begin(&self, request: &Request, main: &Main) -> Step {
        answer::forget_earlier(request);
        let takes_get = main.outputs.sink(self.sink).has_format();
        let refusal = match request.method() {
            Method::Post | Method::Put => body::encoding(request, self).err(),
            Method::Get if takes_get => body::encoding(request, self).err(),
            _ => {
                request.add_header("Allow", if takes_get { "GET, POST, PUT" } else { "POST, PUT" });
                Some(Refusal::new(405, "method_not_allowed", "this method is not allowed here"))
            }
        };
        if let Some(refusal) = refusal {
            return Step::Finish(refusal.send(request, self.style));
        }
        request.close_body_file_on_thread();
        Step::ReadBody
    }
}

/// The body has been read. Returns `None` while the answer waits.
pub fn on_body(request: &Request, main: &Main, location: &Location) -> Option<Verdict> {
    let Some(Content::Pass(pass)) = &location.content else { return Some(Verdict::page(500)) };
    let sink = main.outputs.sink(pass.sink);
    let wait = pass.timeout.map(|timeout| Wait::new(pass.style, clock::monotonic() + timeout));
    let sender = wait.as_ref().map_or(Sender::Leaving, |wait| Sender::Awaiting(wait.id()));
    let in_use = main.variables_in_use.get_or_init(|| Rc::new(request.variables_in_use()));
    let _body_from_file = request.provide_request_body(in_use, body::MAX_SENT);
    let result = sink.address(request, sender, |driver, offer, topic| {
        // This cannot come sooner: an `error_page` would have nginx discard a body that is unread.
        if pass.refuses_when_down && driver.change(|it| it.check_unreachable(clock::monotonic())) {
            return Err(Refusal::new(503, "unavailable", answer::UNREACHABLE));
        }
        let wait = wait.as_ref();
        submit(request, Submission { pass, sink, in_use, driver, offer, topic, wait })
    });
    let result = result.unwrap_or(Err(Reason::Shutdown.into()));
    result.unwrap_or_else(|refusal| Some(refusal.send(request, pass.style)))
}

#[inline]
fn submit(request: &Request, submission: Submission) -> Result<Option<Verdict>, Refusal> {
    let pass = submission.pass;
    let encoding = body::encoding(request, pass)?;
    let limit = submission.largest_body(request);
    // The body is then the value, as nginx has it.
    if encoding.is_none()
        && matches!(pass.shape, Shape::Whole { is_json: false })
        && (1..=limit.min(AT_ONCE_BYTES)).contains(&request.body_len())
    {
        let body = request.body().ok_or(Error::Unreadable)?;
        return submission.queue_at_once(request, 1, body.len(), |_| &body);
    }
    let mut reading = Reading::start(request, pass, encoding, limit)?;
    if !reading.work(request)? {
        return Ok(sliced::start(request, submission, sliced::Stage::Reading(reading.into())));
    }
    let values = reading.into_values();
    if submission.is_quick(&values) {
        let result = submission.queue_values(request, &values);
        spare::keep(values);
        return result;
    }
    Ok(sliced::start(request, submission, sliced::Stage::Split(values)))
}
