//! The stream module: one record per TCP or UDP session.

mod predefined;
mod variables;

use std::ffi::CStr;

use variables::StreamScope;

use crate::config::Constants;
use crate::nginx::{Conf, ConfError, Syntax};
use crate::sink::{Logs, Outputs, read_redact};

pub type Main = Outputs<StreamScope>;

pub struct Directive {
    pub name: &'static CStr,
    /// Every directive is allowed in `stream` itself.
    pub is_allowed_in_server: bool,
    pub syntax: Syntax,
    pub read: fn(&mut Conf, &mut Main, &mut Logs) -> Result<(), ConfError>,
}

pub const DIRECTIVES: &[Directive] = &[
    Directive {
        name: c"kafka_cluster",
        is_allowed_in_server: false,
        syntax: Syntax::Block,
        read: |conf, main, _| main.clusters.read(conf),
    },
    Directive {
        name: c"kafka_env",
        is_allowed_in_server: false,
        syntax: Syntax::Statement,
        read: |conf, main, _| Constants::read(conf, &mut main.scope),
    },
    Directive {
        name: c"kafka_format",
        is_allowed_in_server: false,
        syntax: Syntax::Statement,
        read: |conf, main, _| main.read_format(conf),
    },
    Directive {
        name: c"kafka_json",
        is_allowed_in_server: false,
        syntax: Syntax::Block,
        read: |conf, main, _| main.read_json(conf),
    },
    Directive {
        name: c"kafka_error_log",
        is_allowed_in_server: false,
        syntax: Syntax::Statement,
        read: |conf, main, _| main.error_logs.read(conf),
    },
    Directive {
        name: c"kafka_otlp",
        is_allowed_in_server: false,
        syntax: Syntax::Block,
        read: |conf, main, _| main.read_otlp(conf),
    },
    Directive {
        name: c"kafka_redact",
        is_allowed_in_server: false,
        syntax: Syntax::Statement,
        read: |conf, main, _| read_redact(conf, &mut main.scope),
    },
    Directive {
        name: c"kafka_topic",
        is_allowed_in_server: true,
        syntax: Syntax::Statement,
        read: |conf, main, logs| main.read_topic(conf, logs),
    },
];
