//! One record of a batch.

use ngx_kafka_store::Record;

use super::writer::{put_varint, varint_len};

const ATTRIBUTES: u8 = 0;

#[inline(always)]
pub(super) fn put(record: Record, time_delta: i64, offset_delta: u32, out: &mut Vec<u8>) {
    let deltas = [zigzag(time_delta), 2 * u64::from(offset_delta)];
    let is_short = deltas[0] | deltas[1] | (2 * record.size() as u64) < Short::LIMIT;
    match record.value() {
        Some(value) if is_short && record.header_count() == 0 => match record.key() {
            None => put_common(None, value, deltas, out),
            key => put_common(key, value, deltas, out),
        },
        _ => put_any(record, deltas, out),
    }
}

#[inline(never)]
fn put_any(record: Record, deltas: [u64; 2], out: &mut Vec<u8>) {
    let header_count = zigzag(record.header_count().into());
    let bytes_len = |bytes| varint_len(length(bytes)) + bytes.map_or(0, <[u8]>::len);
    let mut len = 1 + varint_len(deltas[0]) + varint_len(deltas[1]);
    len += bytes_len(record.key()) + bytes_len(record.value()) + varint_len(header_count);
    for (name, value) in record.headers() {
        len += bytes_len(Some(name)) + bytes_len(Some(value));
    }

    put_varint(out, zigzag(len as i64));
    out.push(ATTRIBUTES);
    deltas.into_iter().for_each(|delta| put_varint(out, delta));
    put_bytes(out, record.key());
    put_bytes(out, record.value());
    put_varint(out, header_count);
    for (name, value) in record.headers() {
        put_bytes(out, Some(name));
        put_bytes(out, Some(value));
    }
}

/// As [`put_any`], for a record without headers whose numbers are all [`Short`].
#[inline(always)]
fn put_common(key: Option<&[u8]>, value: &[u8], deltas: [u64; 2], out: &mut Vec<u8>) {
    let (time, offset) = (Short::of(deltas[0]), Short::of(deltas[1]));
    let (key_len, value_len) = (Short::of(length(key)), Short::of(length(Some(value))));
    let len = 1 + time.len + offset.len + key_len.len + value_len.len + 1;
    let len = Short::of(2 * (len + key.map_or(0, <[u8]>::len) + value.len()) as u64);
    let attributes = Short::of(ATTRIBUTES.into());
    if let Some(key @ [_, ..]) = key {
        Short::put([len, attributes, time, offset, key_len], out);
        out.extend_from_slice(key);
        Short::put([value_len], out);
    } else {
        Short::put([len, attributes, time, offset, key_len, value_len], out);
    }
    out.extend_from_slice(value);
    out.push(0);
}

/// A varint that fits in a word, and so is written by one store.
#[derive(Clone, Copy)]
struct Short {
    word: u32,
    len: usize,
}

impl Short {
    const LIMIT: u64 = 1 << 28;

    #[inline(always)]
    fn of(value: u64) -> Self {
        // Adding the bits above a byte's seven to themselves moves them up by one.
        let spread =
            |word: u32, byte: u32| (word + (word & !0 << (8 * byte + 7))) | 0x80 << (8 * byte);
        let word = value as u32;
        match value {
            ..0x80 => Self { word, len: 1 },
            0x80..0x4000 => Self { word: spread(word, 0), len: 2 },
            0x4000..0x20_0000 => Self { word: spread(spread(word, 0), 1), len: 3 },
            _ => Self { word: spread(spread(spread(word, 0), 1), 2), len: 4 },
        }
    }

    /// With one check of the capacity for them all.
    #[inline(always)]
    fn put<const N: usize>(all: [Self; N], out: &mut Vec<u8>) {
        let (start, mut len) = (out.len(), 0);
        out.extend_from_slice(&[0; 32]);
        let room = &mut out[start..][..32];
        for short in all {
            room[len..len + 4].copy_from_slice(&short.word.to_le_bytes());
            len += short.len;
        }
        out.truncate(start + len);
    }
}

/// As a varint's value. Null has length -1.
#[inline(always)]
fn length(bytes: Option<&[u8]>) -> u64 {
    bytes.map_or(zigzag(-1), |bytes| 2 * bytes.len() as u64)
}

#[inline(always)]
fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, length(bytes));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[cfg(test)]
mod tests {
    use ngx_kafka_store::{Envelope, Memory, Plain, Ring};

    use super::*;

    #[test]
    fn the_common_form_is_written_as_any_other() {
        let mut rng = ngx_kafka_testkit::seeded();
        let bytes: Vec<u8> = (0..1 << 21).map(|_| rng.u8(..)).collect();
        let mut ring = Ring::new(Memory::anonymous(8 << 20).unwrap());
        // Near a power of two, where a varint may change its width.
        let mut number = |bits: u32| ((1_u64 << rng.u32(..bits)) + rng.u64(..16)).saturating_sub(9);
        for round in 0..3_000 {
            let [key, value] = [7, 11]
                .map(|one_in| Some(&bytes[..number(21) as usize]).filter(|_| round % one_in > 0));
            let (topic, partition) = (&b"t"[..], None);
            let envelope =
                Envelope { topic, partition, timestamp: 0, queued_at: 0, sender: 0, flags: 0 };
            let staged =
                ring.stage(&envelope, &Plain { key, value, headers: &[] }, 4 << 20).unwrap();
            let (time, offset) = (number(33) as i64 * [1, -1][round % 2], number(31) as u32);

            let (mut fast, mut simple) = (vec![7], vec![7]);
            put(ring.staged(&staged), time, offset, &mut fast);
            put_any(ring.staged(&staged), [zigzag(time), zigzag(offset.into())], &mut simple);
            assert!(fast == simple, "{time} {offset} {:?}", [key, value].map(length));
        }
    }
}
