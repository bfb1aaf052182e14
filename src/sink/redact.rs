//! `kafka_redact $name value kind ...`

use ngx_kafka_render::redact::{MAX_NAME_LEN, Names, Prefixes, Redaction, Redactor, Selection};
use ngx_kafka_render::{Syntax, Template};

use crate::config::values::{Value, arguments, set_once, usage};
use crate::config::{Scope, secrets};
use crate::nginx::{Conf, ConfError};

type ReadKind = fn(&[Value], &Conf) -> Result<Redactor, String>;

const KINDS: &[(&str, ReadKind)] =
    &[("ip", read_ip), ("hash", read_hash), ("query", read_query), ("json", read_json)];
/// With a shorter key, anyone could try every key on a value that they know.
const SHORTEST_SAFE_KEY: usize = 16;

/// The names of a `keep=` or a `drop=`.
pub enum NameList {
    Keep(Vec<String>),
    Drop(Vec<String>),
}

pub fn read_redact<S: Scope>(conf: &mut Conf, scope: &mut S) -> Result<(), ConfError> {
    let words = conf.words();
    let values = arguments("kafka_redact", &words);
    let [name, value, kind, parameters @ ..] = &values[..] else {
        return Err(usage("kafka_redact", "$name value ip|hash|query|json ...").into());
    };
    let name = name.variable_name()?;
    let redactor = kind.keyword(KINDS)?(parameters, conf)?;
    let value = Template::parse(&[value.text], Syntax::Script, |name| {
        scope.variable_of_variable(conf, name)
    })?;
    S::define_redacted(conf, &name, Redaction { value, redactor })
}

impl NameList {
    /// Returns `None` when there is no parameter. `expected` is what may stand there.
    pub fn read(parameters: &[Value], expected: &str) -> Result<Option<Self>, String> {
        let parameter = match parameters {
            [] => return Ok(None),
            [parameter] => parameter,
            [_, extra, ..] => {
                return Err(extra.invalid(&format!("only {expected}, once and without spaces")));
            }
        };
        if let Some(names) = parameter.parameter("keep") {
            // Keeping nothing makes sense.
            let names = if names.text.is_empty() { Vec::new() } else { whole_names(names)? };
            Ok(Some(Self::Keep(names)))
        } else if let Some(names) = parameter.parameter("drop") {
            Ok(Some(Self::Drop(whole_names(names)?)))
        } else {
            Err(parameter.invalid(expected))
        }
    }
}

/// A pattern would match nothing, and so let through what it was meant for.
fn whole_names(list: Value) -> Result<Vec<String>, String> {
    if list.text.contains(&b'*') {
        return Err(list.invalid("whole names, without \"*\""));
    }
    list.names(MAX_NAME_LEN)
}

fn read_ip(parameters: &[Value], _: &Conf) -> Result<Redactor, String> {
    let mut v4 = None;
    let mut v6 = None;
    for parameter in parameters {
        if let Some(bits) = parameter.parameter("v4") {
            set_once(&mut v4, bits.number(0..=32)? as u32, bits)?;
        } else if let Some(bits) = parameter.parameter("v6") {
            set_once(&mut v6, bits.number(0..=128)? as u32, bits)?;
        } else {
            return Err(parameter.invalid("\"v4=bits\" or \"v6=bits\""));
        }
    }
    Ok(Redactor::Ip(Prefixes { v4: v4.unwrap_or(24), v6: v6.unwrap_or(48) }))
}

fn read_hash(parameters: &[Value], conf: &Conf) -> Result<Redactor, String> {
    // The message must not show a key that was put there by mistake.
    let file = match parameters {
        [parameter] => parameter.parameter("key_file"),
        _ => None,
    };
    let path =
        conf.file_path(file.ok_or("\"hash\" takes \"key_file=file\" and nothing else")?.text);
    let advice = "`openssl rand -hex 32` makes a key";
    let lines = secrets::read_passwords(&path).map_err(|why| format!("{why}; {advice},"))?;
    let [key] = &lines[..] else {
        return Err(format!("{path:?} has more than one line; {advice},"));
    };
    if key.len() < SHORTEST_SAFE_KEY {
        let text = format!("the key in {path:?} is short enough to be guessed; {advice},");
        conf.warn(&conf.place(), &text);
    }
    if let Some(text) = secrets::warning_of_spaces(&path, key) {
        conf.warn(&conf.place(), &format!("{text},"));
    }
    Ok(Redactor::hash(key.as_bytes()))
}

fn read_query(parameters: &[Value], _: &Conf) -> Result<Redactor, String> {
    const EXPECTED: &str = "\"keep=a,b\" or \"drop=a,b\"";
    let list =
        NameList::read(parameters, EXPECTED)?.ok_or(format!("\"query\" needs {EXPECTED}"))?;
    let (NameList::Keep(names) | NameList::Drop(names)) = &list;
    if let Some(name) = names.iter().find(|name| name.contains(['%', '=', '&', ';', '?', '#'])) {
        let name = Value { of: "query", text: name.as_bytes() };
        return Err(name.invalid("a name as it is when decoded, without any of %=&;?#"));
    }
    Ok(Redactor::Query(match list {
        NameList::Keep(names) => Selection::Keep(Names::new(names)),
        NameList::Drop(names) => Selection::Drop(Names::new(names)),
    }))
}

fn read_json(parameters: &[Value], conf: &Conf) -> Result<Redactor, String> {
    let Some(NameList::Drop(names)) = NameList::read(parameters, "\"drop=a,b\"")? else {
        return Err("\"json\" needs \"drop=a,b\"".into());
    };
    for name in names.iter().filter(|name| name.contains(['.', '/'])) {
        let text = format!("{name:?} is taken for one member's name at any depth, not for a path,");
        conf.warn(&conf.place(), &text);
    }
    Ok(Redactor::Json(Names::new(names)))
}
