//! OpenTelemetry's `AnyValue`, made from JSON. So each type of a field has one meaning in both.

use super::protobuf::{put_field, put_fixed64, put_varint, tag};
use crate::json::unescape::unescape;
use crate::json::validate::{skip_space, skip_string, skip_value};
use crate::output::Output;

pub(super) const STRING: u8 = tag::with_length(1);
const BOOL: u8 = tag::varint(2);
pub(super) const INT: u8 = tag::varint(3);
pub(super) const DOUBLE: u8 = tag::fixed64(4);
pub(super) const ARRAY: u8 = tag::with_length(5);
const MAP: u8 = tag::with_length(6);
pub(super) const BYTES: u8 = tag::with_length(7);
/// This is the field of an array's or a map's elements.
pub(super) const ELEMENT: u8 = tag::with_length(1);
/// These are the fields of a `KeyValue`.
pub(super) const KEY: u8 = tag::with_length(1);
pub(super) const VALUE: u8 = tag::with_length(2);

/// A level of JSON takes up to three of Protobuf, whose decoders stop at 100. What lies deeper is
/// written as its JSON text.
const MAX_DEPTH: u32 = 24;

/// Writes the contents of an `AnyValue`, of which `null` has none. `json` must be valid.
pub(super) fn put(json: &[u8], out: &mut Output) -> Option<()> {
    put_next(&mut { json }, 0, out)
}

/// Takes one value from the start of `json`.
fn put_next(json: &mut &[u8], depth: u32, out: &mut Output) -> Option<()> {
    *json = skip_space(json);
    match json.first()? {
        b'"' => put_string(STRING, json, out),
        b'[' if depth < MAX_DEPTH => {
            put_list(ARRAY, json, out, |json, out| put_next(json, depth + 1, out))
        }
        b'{' if depth < MAX_DEPTH => put_list(MAP, json, out, |json, out| {
            put_string(KEY, json, out)?;
            *json = skip_space(json).strip_prefix(b":")?;
            put_field(VALUE, out, |out| put_next(json, depth + 1, out))
        }),
        _ => {
            let len = json.len() - skip_value(json, 0)?.len();
            put_token(json.split_off(..len)?.trim_ascii(), out)
        }
    }
}

fn put_token(token: &[u8], out: &mut Output) -> Option<()> {
    match token {
        b"null" => Some(()),
        b"true" => put_varint(BOOL, 1, out),
        b"false" => put_varint(BOOL, 0, out),
        [b'[' | b'{', ..] => put_field(STRING, out, |out| out.put(token)),
        _ => {
            let number = str::from_utf8(token).ok()?;
            match number.parse::<i64>() {
                Ok(integer) => put_varint(INT, integer as u64, out),
                Err(_) => put_fixed64(DOUBLE, number.parse::<f64>().ok()?.to_bits(), out),
            }
        }
    }
}

fn put_string(tag: u8, json: &mut &[u8], out: &mut Output) -> Option<()> {
    let inside = skip_space(json).strip_prefix(b"\"")?;
    *json = skip_string(inside)?;
    let text = &inside[..inside.len() - json.len() - 1];
    put_field(tag, out, |out| unescape(text, |piece| out.put(piece)))
}

/// `json` starts with the opening bracket.
fn put_list(
    tag: u8,
    json: &mut &[u8],
    out: &mut Output,
    put_element: impl Fn(&mut &[u8], &mut Output) -> Option<()>,
) -> Option<()> {
    *json = json.get(1..)?;
    put_field(tag, out, |out| {
        loop {
            match skip_space(json) {
                [b']' | b'}', rest @ ..] => {
                    *json = rest;
                    return Some(());
                }
                [b',', rest @ ..] | rest => *json = rest,
            }
            put_field(ELEMENT, out, |out| put_element(json, out))?;
        }
    })
}
