//! What must hold of each redactor for any bytes, by independent parsers. The fuzzer runs this too.

use std::net::IpAddr;

use ngx_kafka_render::redact::{self, HeaderFilter, Names, Prefixes, Redactor, Selection};
use ngx_kafka_testkit::measure_allocations;
use serde_json::{Map, Value};

/// They are short, so that a fuzzer finds them.
pub const DROPPED: [&str; 3] = ["pw", "token", "ключ"];
pub const KEPT: [&str; 2] = ["q", "page"];

type Allocate<'a, 'm> = &'a mut dyn FnMut(usize) -> Option<&'m mut [u8]>;

/// Returns the result for so many bytes, having checked that it took no other memory than it was given.
pub fn stored(
    size: usize,
    store: impl for<'m> FnOnce(Allocate<'_, 'm>) -> Option<&'m [u8]>,
) -> Option<Vec<u8>> {
    let mut memory = vec![0; 12 * size + 100];
    let mut rest = &mut memory[..];
    let mut allocate = |len| Some(rest.split_off_mut(..len).unwrap());
    let (result, allocations) = measure_allocations(|| store(&mut allocate));
    assert_eq!(allocations.count, 0);
    result.map(<[u8]>::to_vec)
}

pub fn apply(redactor: &Redactor, value: &[u8]) -> Option<Vec<u8>> {
    stored(value.len(), |allocate| redactor.apply(value, allocate))
}

pub fn is_among(names: &[&str], name: &str) -> bool {
    let fold = |name: &str| name.to_lowercase().to_uppercase();
    names.iter().any(|other| fold(other) == fold(name))
}

pub fn ip(input: &[u8]) {
    let Some(masked) = apply(&Redactor::Ip(Prefixes { v4: 24, v6: 48 }), input) else { return };
    let masked = String::from_utf8(masked).unwrap();
    assert_eq!(masked.split(", ").count(), input.split(|&byte| byte == b',').count());
    for address in masked.split(", ") {
        match address.parse().unwrap() {
            IpAddr::V4(address) => assert_eq!(address.octets()[3], 0),
            IpAddr::V6(address) => assert_eq!(address.segments()[3..], [0; 5]),
        }
    }
}

pub fn query(input: &[u8]) {
    let dropping = Redactor::Query(Selection::Drop(Names::new(DROPPED)));
    let keeping = Redactor::Query(Selection::Keep(Names::new(KEPT)));
    if !redact::may_have_secrets(input, &Names::new(DROPPED)) {
        let query = [b"?", input].concat();
        assert_eq!(apply(&dropping, &query), Some(query));
    }
    // As a query string, the input might pass for a path.
    for start in ["/path?", "page=1&"] {
        let value = [start.as_bytes(), input].concat();
        let valued = |redactor| {
            let result = apply(redactor, &value).unwrap_or_default();
            let query = result.strip_prefix(b"/path?").unwrap_or(&result);
            let mut parameters = form_urlencoded::parse(query).into_owned().collect::<Vec<_>>();
            parameters.retain(|(_, value)| !value.is_empty() && value != "REDACTED");
            parameters
        };
        for (name, value) in valued(&dropping) {
            assert!(!is_among(&DROPPED, &name), "{name}={value}");
        }
        for (name, value) in valued(&keeping) {
            let last_name = name.rsplit([';', '?', '#']).next().unwrap();
            assert!(is_among(&KEPT, last_name), "{name}={value}");
        }
    }
}

pub fn json(input: &[u8]) {
    let result = apply(&Redactor::Json(Names::new(DROPPED)), input);
    match serde_json::from_slice::<Value>(input) {
        Ok(original) => {
            assert_redacted(&original, &serde_json::from_slice(&result.unwrap()).unwrap())
        }
        // The parser has limits of its own, and takes neither a mark nor a second document.
        Err(error) if error.is_syntax() && input.starts_with(b"{") && input.is_ascii() => {
            let is_of_grammar = error.to_string().starts_with("expected");
            assert!(!is_of_grammar || result.is_none(), "{error}");
        }
        Err(_) => {}
    }
}

fn assert_redacted(original: &Value, result: &Value) {
    match (original, result) {
        (Value::Object(original), Value::Object(result)) => {
            assert!(original.keys().eq(result.keys()));
            for (name, value) in original {
                if is_among(&DROPPED, name) {
                    assert_eq!(result[name], "REDACTED");
                } else {
                    assert_redacted(value, &result[name]);
                }
            }
        }
        (Value::Array(original), Value::Array(result)) => {
            assert_eq!(original.len(), result.len());
            for (original, result) in original.iter().zip(result) {
                assert_redacted(original, result);
            }
        }
        // It may hold JSON of its own.
        (Value::String(text), _)
            if text.contains('"') && text.contains(':') || text.contains("\\u") =>
        {
            assert!(result == original || result == "REDACTED");
        }
        _ => assert_eq!(original, result),
    }
}

/// Each line of the input is a header.
pub fn headers(input: &[u8]) {
    let lines = input.split(|&byte| byte == b'\n').take(200);
    let headers: Vec<_> = lines
        .filter_map(|line| Some(line.split_at(line.iter().position(|&byte| byte == b':')?)))
        .map(|(name, rest)| (name, &rest[1..]))
        .filter(|(name, _)| name.is_ascii())
        .collect();
    let filter = HeaderFilter::dropping(&["X_Key".into()]);
    let result =
        stored(input.len(), |allocate| filter.apply(headers.iter().copied(), allocate)).unwrap();

    let left_out = ["authorization", "proxy-authorization", "cookie", "set-cookie", "x-key"];
    let mut expected = Map::new();
    for (name, value) in headers {
        let name = str::from_utf8(name).unwrap().to_lowercase();
        let value = String::from_utf8_lossy(value);
        if !left_out.contains(&name.replace('_', "-").trim_ascii()) {
            let earlier = expected.get(&name).and_then(Value::as_str);
            let joined = earlier.map_or(value.to_string(), |earlier| format!("{earlier}, {value}"));
            expected.insert(name, joined.into());
        }
    }
    assert_eq!(serde_json::from_slice::<Value>(&result).unwrap(), Value::Object(expected));
}
