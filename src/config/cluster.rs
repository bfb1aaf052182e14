//! `kafka_cluster [name] { ... }`

mod brokers;
mod from_environment;

use std::rc::Rc;

use ngx_kafka_client::{
    Acks, AutoCreate, Codec, Compression, Config, IdempotenceMode, Millis, Partitioner,
    check_topic_name,
};
use ngx_kafka_store::Ring;

use self::from_environment::{Arguments, Takes};
use super::secret_files::TlsFiles;
use super::security::{self, Security};
use super::values::{Value, arguments, one_of, quote, set_once, usage};
use super::{CredentialOrigin, SpoolSettings};
use crate::nginx::{Conf, ConfError, Place, Resolver, tls};

const DEFAULT_NAME: &str = "default";
pub const MAX_BROKERS: usize = 256;
const MB: usize = 1024 * 1024;

/// Who has defined a cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum ClusterKind {
    Http,
    Stream,
    Lua,
}

#[derive(Clone)]
pub struct Cluster {
    pub kind: ClusterKind,
    /// Metrics and the log use it. It starts with the kind's [prefix](ClusterKind::prefix).
    pub name: String,
    pub client: Config,
    pub buffer: usize,
    pub spool: Option<SpoolSettings>,
    pub drain_timeout: Millis,
    pub resolver: Option<Resolver>,
    pub tls: Option<Rc<tls::Context>>,
    /// It is there if `tls` was made from files that can change.
    pub tls_files: Option<Rc<TlsFiles>>,
    /// It is there if the client asks for its credentials.
    pub credentials: Option<CredentialOrigin>,
}

/// A block that is being read.
struct Draft {
    cluster: Cluster,
    security: Security,
    given: Vec<&'static str>,
    /// The brokers that were written with a protocol.
    prefixed: Vec<(brokers::Prefix, Place)>,
    /// A setting comes from an environment that this process does not have.
    is_incomplete: bool,
}

/// The clusters of an `http` or `stream` block.
pub struct Clusters {
    kind: ClusterKind,
    all: Vec<Cluster>,
}

enum Setting {
    One(fn(&mut Cluster, Value) -> Result<(), String>),
    /// It takes at least one argument.
    Many(fn(&mut Cluster, &[Value]) -> Result<(), String>),
    Brokers,
    Resolver,
    Spool,
}

use Setting::{Many, One};

const ACKS: &[(&str, Acks)] =
    &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];
const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];
const IDEMPOTENCE: &[(&str, IdempotenceMode)] =
    &[("on", IdempotenceMode::Required), ("off", IdempotenceMode::Off)];
const PARTITIONERS: &[(&str, Partitioner)] =
    &[("murmur2", Partitioner::Murmur2), ("crc32", Partitioner::Crc32)];
const AUTO_CREATE: &[(&str, AutoCreate)] =
    &[("literal", AutoCreate::Literal), ("all", AutoCreate::All), ("off", AutoCreate::Off)];
pub const CODECS: &[(&str, Option<Codec>)] = &[
    ("none", None),
    ("gzip", Some(Codec::Gzip)),
    ("snappy", Some(Codec::Snappy)),
    ("lz4", Some(Codec::Lz4)),
    ("zstd", Some(Codec::Zstd)),
];

/// Each setting comes with its arguments, as error messages show them.
#[rustfmt::skip]
const SETTINGS: &[(&str, &str, Setting)] = &[
    ("brokers", "host[:port] ...", Setting::Brokers),
    ("client_id", "text", One(|it, value| set(&mut it.client.client_id, value.name()))),
    ("acks", "all|1|0", One(|it, value| set(&mut it.client.acks, value.keyword(ACKS)))),
    ("idempotence", "on|off",
        One(|it, value| set(&mut it.client.idempotence, value.keyword(IDEMPOTENCE)))),
    ("compression", "none|gzip|snappy|lz4|zstd [level=n]", Many(compression)),
    ("partitioner", "murmur2|crc32",
        One(|it, value| set(&mut it.client.partitioner, value.keyword(PARTITIONERS)))),
    ("linger", "time", One(|it, value| set(&mut it.client.linger, value.time_with_unit(0)))),
    ("batch_size", "size",
        One(|it, value| set(&mut it.client.batch_size, value.size(1..=1024 * MB)))),
    ("max_request_size", "size", One(|it, value| {
        set(&mut it.client.max_request_size, value.size(Config::MIN_REQUEST_SIZE..=100 * MB))
    })),
    ("buffer", "size",
        One(|it, value| set(&mut it.buffer, value.size(Ring::MIN_SIZE..=Ring::MAX_SIZE)))),
    ("spool", "path [max_size=size] [after=time] [max_age=time]", Setting::Spool),
    ("send_rate", "[bytes=size] [records=n]", Many(send_rate)),
    ("connect_timeout", "time",
        One(|it, value| set(&mut it.client.connect_timeout, value.time(1)))),
    ("request_timeout", "time",
        One(|it, value| set(&mut it.client.request_timeout, value.time(1)))),
    ("retry_backoff", "time [max=time]", Many(retry_backoff)),
    ("idle_timeout", "time", One(|it, value| set(&mut it.client.idle_timeout, value.time(100)))),
    ("metadata_max_age", "time",
        One(|it, value| set(&mut it.client.metadata_max_age, value.time(100)))),
    ("topic_timeout", "time", One(|it, value| set(&mut it.client.topic_timeout, value.time(0)))),
    ("drain_timeout", "time", One(|it, value| set(&mut it.drain_timeout, value.time(0)))),
    ("auto_create_topics", "literal|all|off",
        One(|it, value| set(&mut it.client.auto_create_topics, value.keyword(AUTO_CREATE)))),
    ("max_topics", "n", One(|it, value| {
        set(&mut it.client.max_topics, value.number(1..=100_000).map(|number| number as usize))
    })),
    ("dead_letter", "topic", One(dead_letter)),
    ("check_at_start", "on|off",
        One(|it, value| set(&mut it.client.check_at_start, value.keyword(SWITCH)))),
    ("resolver", "address ... [valid=time] [ipv6=on|off]", Setting::Resolver),
];

impl ClusterKind {
    /// Keeps clusters of different kinds apart, although they were given the same name.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Http => "",
            Self::Stream => "stream/",
            Self::Lua => "lua/",
        }
    }
}

impl Clusters {
    pub fn new(kind: ClusterKind) -> Self {
        Self { kind, all: Vec::new() }
    }

    pub fn kind(&self) -> ClusterKind {
        self.kind
    }

    pub fn read(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        let words = conf.words();
        let place = conf.place();
        let name = match arguments("kafka_cluster", &words)[..] {
            [] => DEFAULT_NAME.into(),
            [name] => name.name()?,
            _ => return Err(usage("kafka_cluster", "[name] { ... }").into()),
        };
        let reserved = [ClusterKind::Lua, ClusterKind::Stream].map(ClusterKind::prefix);
        if let Some(prefix) = reserved.iter().find(|it| name.starts_with(**it)) {
            return Err(format!(
                "invalid name {name:?}: in metrics, {prefix:?} marks other clusters"
            )
            .into());
        }
        if self.names().any(|other| other == name) {
            return Err(
                format!("duplicate \"kafka_cluster\" {name:?}: each needs its own name").into()
            );
        }
        let client = Config::default();
        let cluster = Cluster {
            kind: self.kind,
            name: format!("{}{name}", self.kind.prefix()),
            client,
            buffer: 16 * MB,
            spool: None,
            drain_timeout: 10_000,
            resolver: None,
            tls: None,
            tls_files: None,
            credentials: None,
        };
        let mut draft = Draft {
            cluster,
            security: Security::default(),
            given: Vec::new(),
            prefixed: Vec::new(),
            is_incomplete: false,
        };
        conf.parse_block(|conf| draft.read_setting(conf))?;
        self.all.push(draft.finish(conf, &place)?);
        Ok(())
    }

    pub fn all(&self) -> &[Cluster] {
        &self.all
    }

    /// Returns the names as the configuration has them, without their prefix.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|cluster| &cluster.name[self.kind.prefix().len()..])
    }

    /// Returns the position of the cluster that `cluster=` names or, without one, of the one
    /// implied.
    pub fn find(&self, name: Option<&str>) -> Result<usize, String> {
        let position = self.names().position(|it| it == name.unwrap_or(DEFAULT_NAME));
        let names = || one_of(self.names());
        match (position, name, self.all.len()) {
            (Some(position), ..) => Ok(position),
            (_, None, 1) => Ok(0),
            (_, None, 0) => Err("no \"kafka_cluster\" is defined".into()),
            (_, None, _) => Err(format!(
                "no cluster is named \"default\", so add \"cluster=\" with {}",
                names()
            )),
            (_, Some(name), 0) => {
                Err(format!("unknown cluster {name:?}: no \"kafka_cluster\" is defined"))
            }
            (_, Some(name), _) => Err(format!("unknown cluster {name:?}, expected {}", names())),
        }
    }
}

impl Cluster {
    pub fn is_from_lua(&self) -> bool {
        self.kind == ClusterKind::Lua
    }
}

impl Draft {
    fn read_setting(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        let words = conf.words();
        let name = self.recognise(&words)?;
        let values = arguments(name, &words);
        if words[0].eq_ignore_ascii_case(name.as_bytes()) {
            from_environment::warn_of_references(name, &values, conf);
            return self.apply(name, &values, conf);
        }
        match from_environment::look_up(name, takes(name), &values, conf)? {
            Arguments::Unknown => self.is_incomplete = true,
            Arguments::LeftOut => {}
            Arguments::Found { variable, words } => {
                let values: Vec<_> = words.iter().map(|text| Value { of: name, text }).collect();
                return self.apply(name, &values, conf).map_err(|error| match error {
                    ConfError::Here(text) => {
                        format!("the environment variable \"{variable}\": {text}").into()
                    }
                    other => other,
                });
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        name: &'static str,
        values: &[Value],
        conf: &mut Conf,
    ) -> Result<(), ConfError> {
        if self.given.contains(&name) && name != "sasl_extension" {
            return Err(format!("duplicate \"{name}\": it may be given once").into());
        }
        self.given.push(name);
        if let Some((_, syntax, count, read)) = security::SETTINGS.iter().find(|it| it.0 == name) {
            if values.is_empty() || count.is_some_and(|count| count != values.len()) {
                return Err(usage(name, syntax).into());
            }
            return Ok(read(&mut self.security, values, conf)?);
        }
        let cluster = &mut self.cluster;
        let (_, syntax, setting) =
            SETTINGS.iter().find(|it| it.0 == name).ok_or(ConfError::Logged)?;
        match (setting, values) {
            (One(read), &[value]) => read(cluster, value)?,
            (Many(read), [_, ..]) => read(cluster, values)?,
            (Setting::Spool, [_, ..]) => cluster.spool = Some(SpoolSettings::read(values, conf)?),
            (Setting::Brokers, [_, ..]) => return Ok(self.read_brokers(values, conf)?),
            (Setting::Resolver, [_, ..]) => {
                cluster.resolver = Some(Resolver::new(conf, values.iter().map(|it| it.text))?)
            }
            _ => return Err(usage(name, syntax).into()),
        }
        if cluster.client.idempotence == IdempotenceMode::Required
            && cluster.client.acks != Acks::All
        {
            let acks = cluster.client.acks as i16;
            return Err(
                format!("\"idempotence on\" needs \"acks all\", not \"acks {acks}\"").into()
            );
        }
        Ok(())
    }

    /// Returns the setting's name, which its `_env` form shares. Words that may be part of a password
    /// are kept out of the error.
    fn recognise(&self, words: &[Vec<u8>]) -> Result<&'static str, String> {
        const PASSWORD: &str = "sasl_password";
        let names =
            || SETTINGS.iter().map(|it| it.0).chain(security::SETTINGS.iter().map(|it| it.0));
        let is = |name: &str, word: &[u8]| {
            let forms = [name.into(), format!("{name}{}", from_environment::SUFFIX)];
            forms.iter().any(|form| form.as_bytes().eq_ignore_ascii_case(word))
        };
        match names().find(|name| is(name, &words[0])) {
            None if self.given.last() == Some(&PASSWORD) => Err(format!(
                "unknown setting after \"{PASSWORD}\": a password with \";\" needs quotes"
            )),
            None if self.given.last() == Some(&"brokers") && is_address(&words[0]) => Err(format!(
                "unknown setting {} after \"brokers\": \";\" ends the list, so separate its \
                 addresses with spaces or commas",
                quote(&words[0])
            )),
            None => Err(format!(
                "unknown setting {} in \"kafka_cluster\", expected {}",
                quote(words[0].split(|&byte| byte == b'=').next().unwrap_or_default()),
                one_of(names())
            )),
            // In an `_env` form, the first argument may well be a variable called SASL_PASSWORD.
            Some(name)
                if words
                    .iter()
                    .skip(if words[0].len() > name.len() { 2 } else { 1 })
                    .any(|word| is(PASSWORD, word)) =>
            {
                Err(format!("missing \";\" before \"{PASSWORD}\""))
            }
            Some(name) => Ok(name),
        }
    }

    fn read_brokers(&mut self, values: &[Value], conf: &Conf) -> Result<(), String> {
        let brokers = &mut self.cluster.client.brokers;
        for entry in brokers::parse(values)? {
            brokers.push(entry.address);
            if let Some(prefix) = entry.prefix {
                self.prefixed.push((prefix, conf.place()));
            }
        }
        match brokers.len() {
            1..=MAX_BROKERS => Ok(()),
            _ => Err(values[0].invalid(&format!("1 to {MAX_BROKERS} addresses"))),
        }
    }

    fn finish(self, conf: &mut Conf, place: &Place) -> Result<Cluster, ConfError> {
        let Self { mut cluster, security, given, prefixed, is_incomplete } = self;
        if is_incomplete {
            return Ok(cluster);
        }
        let subject = format!("\"kafka_cluster\" {:?}", cluster.name);
        let at_block = |text: String| ConfError::At(place.clone(), format!("{subject}: {text}"));
        if cluster.client.brokers.is_empty() {
            return Err(at_block("it needs \"brokers host[:port] ...\"".into()));
        }
        for (prefix, place) in prefixed {
            prefix.check(security.protocol()).map_err(|text| ConfError::At(place, text))?;
        }
        for warning in security.finish(&given, &mut cluster, conf).map_err(at_block)? {
            conf.warn(place, &format!("{subject}: {warning}"));
        }
        Ok(cluster)
    }
}

fn takes(name: &str) -> Takes {
    match security::SETTINGS.iter().find(|it| it.0 == name) {
        Some((_, "file", ..)) => Takes::File,
        Some((_, _, Some(1), _)) => Takes::OneWord,
        _ if SETTINGS.iter().any(|it| it.0 == name && matches!(it.2, One(_))) => Takes::OneWord,
        _ => Takes::Words,
    }
}

/// Whether the word is a `host:port`, which no setting's name is.
fn is_address(word: &[u8]) -> bool {
    word.contains(&b':') && brokers::parse(&[Value { of: "brokers", text: word }]).is_ok()
}

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

fn compression(cluster: &mut Cluster, values: &[Value]) -> Result<(), String> {
    let codec = values[0].keyword(CODECS)?;
    let mut level = None;
    for value in &values[1..] {
        let Some(levels) = codec.and_then(Codec::levels) else {
            return Err(value.invalid(&format!(
                "nothing after {}, which has no levels",
                quote(values[0].text)
            )));
        };
        let number = value.parameter("level").ok_or_else(|| value.invalid("\"level=n\""))?;
        let range = u64::from(*levels.start())..=u64::from(*levels.end());
        set_once(&mut level, number.number(range)? as u32, number)?;
    }
    cluster.client.compression = codec.map(|codec| Compression { codec, level });
    Ok(())
}

fn dead_letter(cluster: &mut Cluster, value: Value) -> Result<(), String> {
    check_topic_name(value.text).map_err(|rule| value.invalid(&format!("a topic: {rule}")))?;
    set(&mut cluster.client.dead_letter, value.name().map(Some))
}

fn send_rate(cluster: &mut Cluster, values: &[Value]) -> Result<(), String> {
    let rate = &mut cluster.client.send_rate;
    values.iter().try_for_each(|value| {
        match (value.parameter("bytes"), value.parameter("records")) {
            (Some(bytes), _) => {
                set_once(&mut rate.bytes, bytes.size(1..=100 * 1024 * MB)? as u64, bytes)
            }
            (_, Some(records)) => {
                set_once(&mut rate.records, records.number(1..=1_000_000_000)?, records)
            }
            _ => Err(value.invalid("\"bytes=size\" or \"records=n\"")),
        }
    })
}

fn retry_backoff(cluster: &mut Cluster, values: &[Value]) -> Result<(), String> {
    let backoff = &mut cluster.client.retry_backoff;
    backoff.first = values[0].time_with_unit(1)?;
    let mut max = None;
    for value in &values[1..] {
        let time = value.parameter("max").ok_or_else(|| value.invalid("\"max=time\""))?;
        set_once(&mut max, time.time_with_unit(backoff.first)?, time)?;
    }
    backoff.max = max.unwrap_or(backoff.max.max(backoff.first));
    Ok(())
}
