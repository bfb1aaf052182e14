//! The http module: its directives, and what they make of a location.

mod capture;
mod context;
mod directives;
mod headers;
mod parts;
mod pass;
mod predefined;
mod status;
mod variables;

use std::cell::OnceCell;

pub use capture::Capture;
pub use context::{CONTEXT, RequestContext};
pub use directives::{DIRECTIVES, Directive, Level};
pub use pass::on_body;
use variables::HttpScope;
pub use variables::{Definition, Getter, VARIABLES};

use crate::nginx::ConfError;
use crate::nginx::http::{Request, VariablesInUse, Verdict};
use crate::sink::{Logs, Outputs};
use crate::status::Style;

#[derive(Default)]
pub struct Main {
    pub outputs: Outputs<HttpScope>,
    /// The most that any location captures. Where that is nothing, no filter is installed.
    pub capture: Capture,
    /// Other modules may ask for variables until the configuration is whole, so the first
    /// `kafka_pass` request finds this out.
    variables_in_use: OnceCell<VariablesInUse>,
}

#[derive(Default)]
pub struct Location {
    pub logs: Logs,
    pub capture: Option<Capture>,
    content: Option<Content>,
}

#[derive(Clone, Copy)]
enum Content {
    Pass(pass::Pass),
    Status(Style),
}

/// What the content phase leads to.
pub enum Step {
    Finish(Verdict),
    /// [`on_body`] follows, at once or later.
    ReadBody,
}

impl Location {
    pub fn inherit(&mut self, parent: &Self, with_content: bool) {
        self.logs.inherit(&parent.logs);
        self.capture = self.capture.or(parent.capture);
        self.content = self.content.or(parent.content.filter(|_| with_content));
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
    match location.content {
        Some(Content::Pass(pass)) => pass.begin(request, main),
        Some(Content::Status(style)) => Step::Finish(status::serve(request, style)),
        None => Step::Finish(Verdict::page(404)),
    }
}
