//! A cluster from lua-resty-kafka's options.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ngx_kafka_client::{
    Acks, Address, Backoff, Compression, Config, Credential, Hash, IdempotenceMode, Millis, Sasl,
    SaslMechanism,
};
use ngx_kafka_store::Ring;

use super::fields::Fields;
use crate::config::values::DAY;
use crate::config::{CODECS, Cluster, ClusterKind, MAX_BROKERS, NO_SYSTEM_STORE, secrets};
use crate::nginx::lua::Caller;
use crate::nginx::{log, process, tls};

const MB: usize = 1024 * 1024;
/// Pages are taken only as records wait, and `max_buffering` is normally reached first.
const BUFFER: usize = 256 * MB;
/// A broker's default limit for a request.
const MAX_RECORD: usize = 100 * MB - 1024;
const MAX_TOPICS: usize = 10_000;
/// A client's name is cut to this many bytes. Even if each becomes U+FFFD, it fits in a slot.
const MAX_NAME: usize = 120;

static HAS_WARNED_OF_STORE: AtomicBool = AtomicBool::new(false);

#[derive(PartialEq, Eq, Hash)]
struct TlsKey {
    verifies: bool,
    is_only_1_3: bool,
    files: [Option<Vec<u8>>; 4],
}

// Loading certificates takes milliseconds, so clients share the result.
thread_local!(static CONTEXTS: RefCell<HashMap<TlsKey, Weak<tls::Context>>> = RefCell::default());

pub fn cluster(fields: Fields, caller: &Caller) -> Result<Cluster, String> {
    let time = |name, default: Millis, min: Millis| {
        Ok::<_, String>(
            fields.integer(name)?.map_or(default, |it| (it.max(0) as Millis).clamp(min, DAY)),
        )
    };
    let timeout = time("socket_timeout", 3000, 0)?;
    let backoff = time("retry_backoff", 100, 1)?;
    // To a cosocket, zero means nginx's default, and for keeping connections, no limit.
    let timeout = if timeout == 0 { 60_000 } else { timeout };
    let idle_timeout =
        Some(time("keepalive_timeout", 600_000, 0)?).filter(|&it| it > 0).unwrap_or(DAY);
    let attempts = fields.integer("max_retry")?.unwrap_or(3).clamp(1, 1000) as u32;
    let batch_size =
        fields.integer("batch_size")?.filter(|&size| size > 0).map_or(MB, |size| size as usize);
    let is_idempotent = fields.is_set("idempotence");
    let client_id =
        fields.text("client_id")?.map_or(format!("worker{}", std::process::id()), String::from);
    let client = Config {
        brokers: addresses(fields).filter_map(Result::ok).take(MAX_BROKERS).collect(),
        client_id: Some(client_id)
            .filter(|it| it.len() <= 255)
            .ok_or("\"client_id\" is over 255 bytes")?,
        sasl: sasl(fields)?,
        acks: acks(fields.integer("required_acks")?, is_idempotent)?,
        idempotence: if is_idempotent { IdempotenceMode::Required } else { IdempotenceMode::Off },
        compression: compression(fields.text("compression")?.unwrap_or("none"))?,
        linger: time("flush_time", 1000, 0)?,
        batch_size: batch_size.max(MB),
        max_request_size: batch_size.clamp(Config::MIN_REQUEST_SIZE, MAX_RECORD),
        max_lone_record: MAX_RECORD,
        connect_timeout: timeout,
        request_timeout: timeout,
        replication_timeout: Some(time("request_timeout", 2000, 0)?),
        retry_backoff: Backoff { first: backoff, max: backoff },
        attempts: Some(attempts),
        idle_timeout: idle_timeout.max(100),
        metadata_max_age: time("refresh_interval", 60_000, 100)?,
        max_topics: MAX_TOPICS,
        aliases: aliases(fields)?,
        ..Config::default()
    };
    let only_counts = fields.is_set("counts");
    if client.brokers.is_empty() && !fields.is_set("reads") && !only_counts {
        return Err(addresses(fields).find_map(Result::err).unwrap_or("no brokers".into()));
    }
    let name = fields.get("name").unwrap_or(b"1");
    Ok(Cluster {
        kind: ClusterKind::Lua,
        name: format!("{}{}", ClusterKind::Lua.prefix(), lossy(&name[..name.len().min(MAX_NAME)])),
        client,
        buffer: if only_counts { Ring::MIN_SIZE } else { BUFFER },
        spool: None,
        // This is long enough for every record to have its attempts.
        drain_timeout: (2 * Millis::from(attempts) * (2 * timeout + backoff))
            .clamp(10_000, 120_000),
        resolver: caller.resolver(),
        tls: fields.is_set("ssl").then(|| tls_context(fields)).transpose()?,
        tls_files: None,
        credentials: None,
    })
}

pub fn addresses(fields: Fields) -> impl Iterator<Item = Result<Address, String>> {
    fields.all("host").zip(fields.all("port")).map(|(host, port)| address(host, port))
}

/// Returns each advertised address, with the one by which Lua reaches it.
fn aliases(fields: Fields) -> Result<Vec<(Address, Address)>, String> {
    let advertised = fields.all("advertised").zip(fields.all("advertised_port"));
    let reached = fields.all("alias").zip(fields.all("alias_port"));
    let mut aliases = Vec::new();
    for ((host, port), (alias, alias_port)) in advertised.zip(reached) {
        if let Ok(advertised) = address(host, port) {
            aliases.push((advertised, address(alias, alias_port)?));
        }
    }
    Ok(aliases)
}

fn address(host: &[u8], port: &[u8]) -> Result<Address, String> {
    Address::new(host, lossy(port).parse().unwrap_or(0)).map_err(|why| {
        format!("bad broker {:?}: {why}", format!("{}:{}", lossy(host), lossy(port)))
    })
}

fn acks(required: Option<i64>, is_idempotent: bool) -> Result<Acks, String> {
    match (required, is_idempotent) {
        (Some(-1), _) | (None, true) => Ok(Acks::All),
        (_, true) => Err("\"idempotence\" needs \"required_acks\" to be -1".into()),
        (None | Some(1), _) => Ok(Acks::Leader),
        (Some(0), _) => Ok(Acks::None),
        _ => Err("INVALID_REQUIRED_ACKS".into()),
    }
}

fn compression(name: &str) -> Result<Option<Compression>, String> {
    let found = CODECS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let (_, codec) = found.ok_or("\"compression\" must be none, gzip, snappy, lz4 or zstd")?;
    Ok(codec.map(|codec| Compression { codec, level: None }))
}

fn sasl(fields: Fields) -> Result<Option<Sasl>, String> {
    let Some(mechanism) = fields.text("mechanism")? else { return Ok(None) };
    let credentials = fields.text("user")?.zip(fields.text("password")?);
    let (user, password) = credentials.ok_or("\"sasl_config\" needs \"user\" and \"password\"")?;
    let scram = |hash| SaslMechanism::Scram { hash, is_delegation_token: false };
    let mechanism = match &*mechanism.to_uppercase() {
        "PLAIN" => SaslMechanism::Plain,
        "SCRAM-SHA-256" => scram(Hash::Sha256),
        "SCRAM-SHA-512" => scram(Hash::Sha512),
        _ => return Err("\"mechanism\" must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512".into()),
    };
    let credential = Some(Credential { user: user.into(), secret: password.into() });
    Ok(Some(Sasl { mechanism, credential }))
}

fn tls_context(fields: Fields) -> Result<Rc<tls::Context>, String> {
    let names = ["ssl_trusted_certificate", "ssl_crl", "ssl_certificate", "ssl_certificate_key"];
    let key = TlsKey {
        verifies: fields.is_set("ssl_verify"),
        is_only_1_3: fields.is_set("ssl_only_1_3"),
        files: names.map(|name| fields.get(name).map(Vec::from)),
    };
    if let Some(context) = CONTEXTS.with_borrow(|contexts| contexts.get(&key)?.upgrade()) {
        return Ok(context);
    }
    let [trusted, revoked, certificate, private_key] = names.map(|name| {
        fields.get(name).map(|value| secrets::pem(name, value, process::file_path)).transpose()
    });
    let identity = match (certificate?, private_key?) {
        (Some(certificate), Some(private_key)) => Some((certificate, private_key)),
        (None, None) => None,
        _ => return Err("\"ssl_certificate\" and \"ssl_certificate_key\" go together".into()),
    };
    let mut settings = tls::Settings {
        verifies_chain: key.verifies,
        trusted: trusted?,
        revoked: revoked?,
        identity,
        ..Default::default()
    };
    if key.is_only_1_3 {
        settings.protocols = vec![tls::Protocol::V1_3];
    }
    let context = Rc::new(tls::Context::new(&settings)?);
    if context.trusts_nobody() && !HAS_WARNED_OF_STORE.swap(true, Relaxed) {
        log::write(log::WARNING, &format!("{NO_SYSTEM_STORE} in Lua"));
    }
    CONTEXTS.with_borrow_mut(|contexts| {
        contexts.retain(|_, other| other.strong_count() > 0);
        contexts.insert(key, Rc::downgrade(&context));
    });
    Ok(context)
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
