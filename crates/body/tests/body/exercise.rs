//! What must hold for any bytes. The fuzz targets call this too.

use std::collections::BTreeMap;
use std::io::Read;

use ngx_kafka_body::{Encoding, Error, Pointer, Reader, Shape, find};
use serde_json::Value;
use serde_json::value::RawValue;

pub const POINTERS: [&str; 4] = ["", "/a", "/a/b", "/1/a"];
const LIMIT: usize = 1 << 20;

pub type Outcome = Result<Vec<Vec<u8>>, Error>;

pub fn pointer(text: &str) -> Pointer {
    Pointer::parse(text.as_bytes()).unwrap()
}

pub fn read(shape: &Shape, encoding: Option<Encoding>, mut body: &[u8], step: usize) -> Outcome {
    let mut reader = Reader::new(shape.clone(), encoding, body.len(), LIMIT)?.with_step(step);
    while !reader.step(&mut body)? {}
    let values = reader.into_values();
    Ok((0..values.len()).map(|index| values.get(index).unwrap().to_vec()).collect())
}

/// The first two bytes choose the pointer and the length of a step.
pub fn json(input: &[u8]) {
    let [choice, step, body @ ..] = input else { return };
    let path = POINTERS[usize::from(*choice) % POINTERS.len()];
    for (shape, expected) in [
        (Shape::Json(pointer(path)), split(body, path)),
        (Shape::Whole { is_json: true }, whole(body)),
        (Shape::Lines { are_json: true }, json_lines(body)),
        (Shape::Lines { are_json: false }, Some(lines(body))),
    ] {
        let found = read(&shape, None, body, usize::from(*step));
        let at_once = read(&shape, None, body, LIMIT);
        match (&found, &at_once) {
            // Closing up a record can change what the start of a body looks like.
            (Err(Error::NotText { .. }), Err(_)) | (Err(_), Err(Error::NotText { .. })) => {}
            _ if is_beyond_the_oracle(&found) => assert_eq!(found, at_once),
            // The oracle takes no mark between values, and a blank line may have a form feed.
            _ if body.iter().skip(1).any(|byte| b"\xef\x0c".contains(byte)) => {
                assert_eq!(found, at_once);
            }
            _ => {
                assert_eq!(found, at_once);
                assert_eq!(found.ok(), expected, "{path:?} in {}", body.escape_ascii());
            }
        }
    }
    field(body, path);
}

/// The oracle has no limit on depth or on a number's length.
fn is_beyond_the_oracle(found: &Outcome) -> bool {
    matches!(found, Err(Error::InvalidJson { problem, .. }) if problem.contains(" over "))
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<&RawValue>(text).is_ok())
}

fn whole(body: &[u8]) -> Option<Vec<Vec<u8>>> {
    let body = without_mark(body);
    if body.iter().all(|byte| b" \t\r\n".contains(byte)) {
        return Some(Vec::new());
    }
    is_json(body).then(|| vec![body.to_vec()])
}

fn lines(body: &[u8]) -> Vec<Vec<u8>> {
    let all = body.split(|&byte| byte == b'\n').map(without_mark);
    let all = all.filter(|line| !line.trim_ascii().is_empty());
    all.map(|line| line.strip_suffix(b"\r").unwrap_or(line).to_vec()).collect()
}

fn json_lines(body: &[u8]) -> Option<Vec<Vec<u8>>> {
    Some(lines(body)).filter(|all| !body.starts_with(b"\x0c") && all.iter().all(|it| is_json(it)))
}

pub fn split(body: &[u8], path: &str) -> Option<Vec<Vec<u8>>> {
    let text = str::from_utf8(without_mark(body)).ok()?;
    let mut records = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = path.split('/').skip(1).try_fold(value.ok()?, child)?;
        match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(elements) => records.extend(elements.into_iter().map(closed_up)),
            Err(_) if path.is_empty() => records.push(closed_up(value)),
            Err(_) => return None,
        }
    }
    Some(records)
}

/// It has its address too, so that a map keeps both members of one name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name(Option<String>, usize);

impl<'de> serde::Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(from)?.get();
        Ok(Self(serde_json::from_str(raw).ok(), raw.as_ptr().addr()))
    }
}

fn child<'a>(parent: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(parent.get()) {
        return elements.get(name.parse::<usize>().ok()?).copied();
    }
    let members: BTreeMap<Name, &RawValue> = serde_json::from_str(parent.get()).ok()?;
    let mut named = members.into_iter().filter(|(key, _)| key.0.as_deref() == Some(name));
    named.next().filter(|_| named.next().is_none()).map(|(_, value)| value)
}

fn closed_up(value: &RawValue) -> Vec<u8> {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |&byte: &u8| {
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    value.get().bytes().filter(is_kept).collect()
}

fn field(record: &[u8], path: &str) {
    let found = find(record, &pointer(path));
    let Ok(tree) = serde_json::from_slice::<Value>(without_mark(record)) else { return };
    if is_beyond_the_oracle(&read(&Shape::Whole { is_json: true }, None, record, LIMIT)) {
        return;
    }
    match tree.pointer(path) {
        None | Some(Value::Null) => assert_eq!(found, None),
        Some(Value::String(text)) => assert_eq!(found.as_deref(), Some(text.as_bytes())),
        Some(other) => {
            assert_eq!(serde_json::from_slice::<Value>(&found.unwrap()).unwrap(), *other)
        }
    }
}

/// The first two bytes choose the encoding and the length of a step.
pub fn encoded(input: &[u8]) {
    let [choice, step, body @ ..] = input else { return };
    let encoding = Encoding::ALL[usize::from(*choice) % Encoding::ALL.len()];
    let shape = Shape::Whole { is_json: false };
    let found = read(&shape, Some(encoding), body, 1 + usize::from(*step).pow(2));
    if !body.is_empty() && !matches!(found, Err(Error::TooLarge(_) | Error::WindowTooLarge)) {
        let found = found.ok().map(|values| values.concat());
        assert!(found == decode_at_once(encoding, body), "{encoding:?} {}", body.escape_ascii());
    }
}

fn decode_at_once(encoding: Encoding, mut body: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(LIMIT);
    let len = match encoding {
        Encoding::Gzip => flate2::bufread::MultiGzDecoder::new(body).read_to_end(&mut out).ok(),
        Encoding::Deflate => {
            let len = flate2::bufread::ZlibDecoder::new(&mut body).read_to_end(&mut out);
            len.ok().filter(|_| body.is_empty())
        }
        Encoding::Zstd => zstd_safe::decompress(&mut out, body).ok(),
        Encoding::Snappy => {
            out.resize(snap::raw::decompress_len(body).ok().filter(|&len| len <= LIMIT)?, 0);
            snap::raw::Decoder::new().decompress(body, &mut out).ok()
        }
    };
    len.map(|_| out)
}
