//! Variables as the formats see them.

use ngx_kafka_render::{Scratch, Syntax, Variables};

use super::computed;
use crate::config::Scope;
use crate::nginx::http::{Definition, Request, VariableIndex};
use crate::nginx::{Conf, ConfError, Place, clock};

pub const VARIABLES: &[Definition] =
    &[Definition { name: "kafka_time", get: |_, out| computed::utc_time(clock::wall(), out) }];

#[derive(Clone, Copy)]
pub enum Variable {
    Indexed(VariableIndex),
    Computed(Computed),
}

/// `access_log` computes these itself, and so must we: nginx's variables of the same names
/// allocate, and some keep the value that they had when first read.
#[derive(Clone, Copy)]
pub enum Computed {
    Pipe,
    TimeLocal,
    TimeIso8601,
    Msec,
    RequestTime,
    Status,
    BytesSent,
    BodyBytesSent,
    RequestLength,
    KafkaTime,
    Capture(u8),
}

/// Remembers where each of nginx's variables was used.
#[derive(Default)]
pub struct HttpScope(Vec<(Vec<u8>, Place)>);

impl Scope for HttpScope {
    type Variable = Variable;

    fn variable(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
        syntax: Syntax,
    ) -> Result<Variable, String> {
        Ok(Variable::Computed(match name {
            b"pipe" => Computed::Pipe,
            b"time_local" => Computed::TimeLocal,
            b"time_iso8601" => Computed::TimeIso8601,
            b"msec" => Computed::Msec,
            b"request_time" => Computed::RequestTime,
            b"status" => Computed::Status,
            b"bytes_sent" => Computed::BytesSent,
            b"body_bytes_sent" => Computed::BodyBytesSent,
            b"request_length" => Computed::RequestLength,
            b"kafka_time" => Computed::KafkaTime,
            [digit @ b'1'..=b'9'] if syntax == Syntax::Script => Computed::Capture(digit - b'0'),
            _ => {
                self.0.push((name.to_vec(), conf.place()));
                let index = conf.http_variable(name).map(Variable::Indexed);
                return index.ok_or_else(|| format!("cannot use \"${}\"", name.escape_ascii()));
            }
        }))
    }
}

impl HttpScope {
    /// nginx would refuse an unknown variable too, but without saying where it is.
    pub fn check(&self, conf: &Conf) -> Result<(), ConfError> {
        for (name, place) in self.0.iter().filter(|(name, _)| !conf.has_http_variable(name)) {
            let name = name.escape_ascii();
            if conf.is_last_http_module() {
                let text = format!(
                    "unknown \"{name}\" variable, expected one that a module or a directive defines"
                );
                return Err(ConfError::At(place.clone(), text));
            }
            conf.warn(
                place,
                &format!("unknown \"{name}\" variable, unless a module loaded later defines it,"),
            );
        }
        Ok(())
    }
}

impl Variables<Variable> for Request {
    #[inline(always)]
    fn get<'a>(&'a self, variable: Variable, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
        match variable {
            Variable::Indexed(index) => self.variable(index),
            Variable::Computed(which) => compute(self, which, scratch),
        }
    }
}

#[inline(never)]
fn compute<'a>(request: &'a Request, which: Computed, out: &'a mut Scratch) -> Option<&'a [u8]> {
    Some(match which {
        Computed::Pipe if request.is_pipelined() => b"p",
        Computed::Pipe => b".",
        Computed::TimeLocal => clock::local(out),
        Computed::TimeIso8601 => clock::iso8601(out),
        Computed::Msec => computed::seconds(clock::wall(), out),
        Computed::RequestTime => {
            computed::seconds(clock::wall().saturating_sub(request.started_at()), out)
        }
        Computed::Status => computed::number(request.status(), 3, out),
        Computed::BytesSent => computed::number(request.bytes_sent(), 1, out),
        Computed::BodyBytesSent => computed::number(request.body_bytes_sent(), 1, out),
        Computed::RequestLength => computed::number(request.length(), 1, out),
        Computed::KafkaTime => computed::utc_time(clock::wall(), out),
        Computed::Capture(group) => return request.capture(group),
    })
}
