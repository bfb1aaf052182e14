//! `kafka_cluster [name] { ... }`

use ngx_kafka_client::{
    Acks, Address, AutoCreate, Codec, Compression, Config, Idempotence, Millis, Partitioner,
};
use ngx_kafka_store::Ring;

use super::values::{Value, arguments, one_of, quote, set_once, usage};
use crate::nginx::{Conf, ConfError, Resolver};

const DEFAULT_NAME: &str = "default";
const MAX_BROKERS: usize = 256;
const MB: usize = 1024 * 1024;

#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub client: Config,
    pub buffer: usize,
    pub drain_timeout: Millis,
    pub resolver: Option<Resolver>,
}

#[derive(Default)]
pub struct Clusters(Vec<Cluster>);

enum Setting {
    One(fn(&mut Cluster, Value) -> Result<(), String>),
    /// At least one argument.
    Many(fn(&mut Cluster, &[Value]) -> Result<(), String>),
    Resolver,
}

use Setting::{Many, One};

const ACKS: &[(&str, Acks)] =
    &[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];
const IDEMPOTENCE: &[(&str, Idempotence)] =
    &[("on", Idempotence::Required), ("off", Idempotence::Off)];
const PARTITIONERS: &[(&str, Partitioner)] =
    &[("murmur2", Partitioner::Murmur2), ("crc32", Partitioner::Crc32)];
const AUTO_CREATE: &[(&str, AutoCreate)] =
    &[("literal", AutoCreate::Literal), ("all", AutoCreate::All), ("off", AutoCreate::Off)];
const CODECS: &[(&str, Option<Codec>)] = &[
    ("none", None),
    ("gzip", Some(Codec::Gzip)),
    ("snappy", Some(Codec::Snappy)),
    ("lz4", Some(Codec::Lz4)),
    ("zstd", Some(Codec::Zstd)),
];

/// Each with its arguments, as error messages show them.
#[rustfmt::skip]
const SETTINGS: &[(&str, &str, Setting)] = &[
    ("brokers", "host[:port] ...", Many(brokers)),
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
    ("resolver", "address ... [valid=time] [ipv6=on|off]", Setting::Resolver),
];

impl Clusters {
    pub fn read(&mut self, conf: &mut Conf) -> Result<(), ConfError> {
        let (words, place) = (conf.words(), conf.place());
        let name = match arguments("kafka_cluster", &words)[..] {
            [] => DEFAULT_NAME.into(),
            [name] => name.name()?,
            _ => return Err(usage("kafka_cluster", "[name] { ... }").into()),
        };
        if self.0.iter().any(|other| other.name == name) {
            return Err(
                format!("duplicate \"kafka_cluster\" {name:?}: each needs its own name").into()
            );
        }
        let client = Config::default();
        let mut cluster =
            Cluster { name, client, buffer: 16 * MB, drain_timeout: 10_000, resolver: None };
        let mut seen = Vec::new();
        conf.parse_block(|conf| cluster.read_setting(conf, &mut seen))?;
        if cluster.client.brokers.is_empty() {
            let text =
                format!("\"kafka_cluster\" {:?} needs \"brokers host[:port] ...\"", cluster.name);
            return Err(ConfError::At(place, text));
        }
        self.0.push(cluster);
        Ok(())
    }

    pub fn all(&self) -> &[Cluster] {
        &self.0
    }

    /// The position of the cluster that `cluster=` names or, without one, of the one implied.
    pub fn find(&self, name: Option<&str>) -> Result<usize, String> {
        let position = self.0.iter().position(|it| it.name == name.unwrap_or(DEFAULT_NAME));
        let names = || one_of(self.0.iter().map(|cluster| cluster.name.as_str()));
        match (position, name, self.0.len()) {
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
    fn read_setting(&mut self, conf: &mut Conf, seen: &mut Vec<&str>) -> Result<(), ConfError> {
        let words = conf.words();
        let found =
            SETTINGS.iter().find(|(name, ..)| name.as_bytes().eq_ignore_ascii_case(&words[0]));
        let (name, syntax, setting) = found.ok_or_else(|| {
            let known = one_of(SETTINGS.iter().map(|setting| setting.0));
            format!("unknown setting {} in \"kafka_cluster\", expected {known}", quote(&words[0]))
        })?;
        if seen.contains(name) {
            return Err(format!("duplicate \"{name}\": it may be given once").into());
        }
        seen.push(name);
        match (setting, &arguments(name, &words)[..]) {
            (One(read), &[value]) => read(self, value)?,
            (Many(read), values @ [_, ..]) => read(self, values)?,
            (Setting::Resolver, [_, ..]) => self.resolver = Some(Resolver::from_arguments(conf)?),
            _ => return Err(usage(name, syntax).into()),
        }
        if self.client.idempotence == Idempotence::Required && self.client.acks != Acks::All {
            let acks = self.client.acks as i16;
            return Err(
                format!("\"idempotence on\" needs \"acks all\", not \"acks {acks}\"").into()
            );
        }
        Ok(())
    }
}

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

/// Takes a pasted `bootstrap.servers` too.
fn brokers(cluster: &mut Cluster, values: &[Value]) -> Result<(), String> {
    let items = values.iter().flat_map(|value| value.text.split(|byte| b", \t\r\n".contains(byte)));
    for text in items.filter(|text| !text.is_empty()) {
        let invalid =
            |why: &str| Value { of: "brokers", text }.invalid(&format!("host[:port]: {why}"));
        let item = String::from_utf8_lossy(text);
        let address = match item.split_once("://") {
            None => &item,
            Some((protocol, address)) if protocol.eq_ignore_ascii_case("PLAINTEXT") => address,
            Some(_) => return Err(invalid("this cluster's protocol is PLAINTEXT://")),
        };
        cluster.client.brokers.push(address.parse::<Address>().map_err(invalid)?);
    }
    match cluster.client.brokers.len() {
        1..=MAX_BROKERS => Ok(()),
        _ => Err(values[0].invalid(&format!("1 to {MAX_BROKERS} addresses"))),
    }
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
