//! The http module: its directives, and what they make of a location.

mod capture;
mod context;
mod directives;
mod headers;
mod parts;
mod pass;
mod predefined;
mod ready;
mod status;
mod variables;

use std::cell::OnceCell;
use std::rc::Rc;

pub use capture::Capture;
pub use context::{CONTEXT, RequestContext};
pub use directives::{DIRECTIVES, Directive, Level};
use variables::HttpScope;
pub use variables::{Definition, Getter, VARIABLES};

use crate::nginx::http::{Request, VariablesInUse, Verdict};
use crate::nginx::{Conf, ConfError};
use crate::sink::{Logs, Outputs};
use crate::status::Style;

#[derive(Default)]
pub struct Main {
    pub outputs: Outputs<HttpScope>,
    pub probes: ready::Probes,
    /// The most that any location captures. Where that is nothing, no filter is installed.
    pub capture: Capture,
    /// Other modules may ask for variables until the configuration is whole, so the first
    /// `kafka_pass` request finds this out.
    variables_in_use: OnceCell<Rc<VariablesInUse>>,
}

#[derive(Default)]
pub struct Location {
    pub logs: Logs,
    pub capture: Option<Capture>,
    content: Option<Content>,
}

#[derive(Clone)]
enum Content {
    Pass(Rc<pass::Pass>),
    Status(Style),
    /// It has its position in [`Main::probes`].
    Ready(usize),
}

/// What the content phase leads to.
pub enum Step {
    Finish(Verdict),
    /// [`on_body`] follows, at once or later.
    ReadBody,
}

impl Main {
    /// All of the block has been read.
    pub fn finish(&mut self, conf: &mut Conf, is_last_module: bool) -> Result<(), ConfError> {
        self.probes.check_names(&self.outputs.clusters)?;
        self.outputs.finish(conf, is_last_module)
    }
}

impl Location {
    pub fn inherit(&mut self, parent: &Self, with_content: bool) {
        self.logs.inherit(&parent.logs);
        self.capture = self.capture.or(parent.capture);
        self.content =
            self.content.take().or_else(|| parent.content.clone().filter(|_| with_content));
    }

    pub fn has_content(&self) -> bool {
        self.content.is_some()
    }

    fn set_content(&mut self, content: Content) -> Result<(), ConfError> {
        let duplicate = String::from("a location can have one \"kafka_pass\" or \"kafka_status\"");
        self.content.replace(content).map_or(Ok(()), |_| Err(duplicate.into()))
    }
}

/// Runs the content phase.
pub fn serve(request: &Request, main: &Main, location: &Location) -> Step {
    match &location.content {
        Some(Content::Pass(pass)) => pass.begin(request, main),
        Some(Content::Status(style)) => Step::Finish(status::serve(request, *style)),
        // Only a request whose body has been read, or discarded, can wait.
        Some(Content::Ready(_)) => {
            status::admit(request).map_or_else(Step::Finish, |()| Step::ReadBody)
        }
        None => Step::Finish(Verdict::page(404)),
    }
}

/// Goes on after [`Step::ReadBody`]. Returns `None` if the request waits.
pub fn on_body(request: &Request, main: &Main, location: &Location) -> Option<Verdict> {
    match location.content {
        Some(Content::Ready(position)) => main.probes.answer(position, request),
        _ => pass::on_body(request, main, location),
    }
}
