//! The directives of `http`.

use std::ffi::CStr;

use super::{Capture, Content, Location, Main, headers, pass, status};
use crate::config::Constants;
use crate::nginx::{Conf, ConfError, Syntax};
use crate::sink::read_redact;

pub struct Directive {
    pub name: &'static CStr,
    pub level: Level,
    pub syntax: Syntax,
    pub read: fn(&mut Conf, &mut Main, &mut Location) -> Result<(), ConfError>,
}

/// Where a directive may stand.
pub enum Level {
    Http,
    /// It may stand in `http`, a server or a location.
    Any,
    /// It may stand wherever `access_log` may.
    Log,
    /// It answers the requests of a location, or of an `if` in one.
    Content,
}

pub const DIRECTIVES: &[Directive] = &[
    Directive {
        name: c"kafka_cluster",
        level: Level::Http,
        syntax: Syntax::Block,
        read: |conf, main, _| main.outputs.clusters.read(conf),
    },
    Directive {
        name: c"kafka_env",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, main, _| Constants::read(conf, &mut main.outputs.scope),
    },
    Directive {
        name: c"kafka_format",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, main, _| main.outputs.read_format(conf),
    },
    Directive {
        name: c"kafka_json",
        level: Level::Http,
        syntax: Syntax::Block,
        read: |conf, main, _| main.outputs.read_json(conf),
    },
    Directive {
        name: c"kafka_otlp",
        level: Level::Http,
        syntax: Syntax::Block,
        read: |conf, main, _| main.outputs.read_otlp(conf),
    },
    Directive {
        name: c"kafka_redact",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, main, _| read_redact(conf, &mut main.outputs.scope),
    },
    Directive {
        name: c"kafka_headers",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, _, _| headers::read(conf),
    },
    Directive {
        name: c"kafka_topic",
        level: Level::Log,
        syntax: Syntax::Statement,
        read: |conf, main, location| main.outputs.read_topic(conf, &mut location.logs),
    },
    Directive {
        name: c"kafka_error_log",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, main, _| main.outputs.error_logs.read(conf),
    },
    Directive {
        name: c"kafka_pass",
        level: Level::Content,
        syntax: Syntax::Statement,
        read: |conf, main, location| {
            location.set_content(Content::Pass(pass::Pass::read(conf, &mut main.outputs)?.into()))
        },
    },
    Directive {
        name: c"kafka_field",
        level: Level::Http,
        syntax: Syntax::Statement,
        read: |conf, _, _| pass::field::read(conf),
    },
    Directive {
        name: c"kafka_status",
        level: Level::Content,
        syntax: Syntax::Statement,
        read: |conf, main, location| location.set_content(status::read(conf, &mut main.probes)?),
    },
    Directive {
        name: c"kafka_capture",
        level: Level::Any,
        syntax: Syntax::Statement,
        read: read_capture,
    },
];

fn read_capture(
    conf: &mut Conf,
    main: &mut Main,
    location: &mut Location,
) -> Result<(), ConfError> {
    let capture = Capture::read(conf)?;
    main.capture = Capture {
        request: main.capture.request.max(capture.request),
        response: main.capture.response.max(capture.response),
    };
    let duplicate = String::from("duplicate \"kafka_capture\": it may be given once");
    location.capture.replace(capture).map_or(Ok(()), |_| Err(duplicate.into()))
}
