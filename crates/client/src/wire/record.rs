//! One record of a batch.

use ngx_kafka_store::Record;

use super::Buffer;
use super::gaps::Gaps;
use super::writer::{put_varint, varint_len};

const ATTRIBUTES: u8 = 0;
/// A length below this takes two bytes.
const SHORT: usize = 1 << 13;
/// A varint's value below this takes three.
const NEAR: u64 = 1 << 21;

/// With `gaps`, its value is left out.
#[inline(never)]
pub(super) fn put(
    record: Record,
    time_delta: i64,
    offset_delta: u32,
    gaps: Option<&mut Gaps>,
    out: &mut Buffer,
) {
    let deltas = [zigzag(time_delta), zigzag(offset_delta.into())];
    let header_count = zigzag(record.header_count().into());
    let bytes_len = |bytes| varint_len(length(bytes)) + bytes.map_or(0, <[u8]>::len);
    let mut len = 1 + varint_len(deltas[0]) + varint_len(deltas[1]);
    len += bytes_len(record.key()) + bytes_len(record.value()) + varint_len(header_count);
    for (name, value) in record.headers() {
        len += bytes_len(Some(name)) + bytes_len(Some(value));
    }

    put_varint(out, zigzag(len as i64));
    out.put(&[ATTRIBUTES]);
    deltas.into_iter().for_each(|delta| put_varint(out, delta));
    put_bytes(out, record.key());
    put_varint(out, length(record.value()));
    let value = record.value().unwrap_or_default();
    match gaps {
        Some(gaps) => gaps.add(out.len(), value.len()),
        None => out.put(value),
    }
    put_varint(out, header_count);
    for (name, value) in record.headers() {
        put_bytes(out, Some(name));
        put_bytes(out, Some(value));
    }
}

/// As [`put`], faster, and only for the commonest records: short, with a value and no headers.
/// Returns the length. `room` is at least [`Record::size`], and all of that may be scribbled on.
#[inline(always)]
pub(super) fn put_common(
    record: Record,
    time_delta: i64,
    offset_delta: u32,
    room: &mut [u8],
) -> Option<usize> {
    let deltas = [zigzag(time_delta), 2 * u64::from(offset_delta)];
    if deltas[0] | deltas[1] >= NEAR || record.size() >= SHORT || record.header_count() > 0 {
        return None;
    }
    let deltas = deltas.map(|delta| Varint::of(delta as u32));
    // A copy for each, since the first two need far less.
    match record.key_and_value() {
        (None, value) => put_parts(None, value?, deltas, room),
        (Some([]), value) => put_parts(Some(&[]), value?, deltas, room),
        (key, value) => put_parts(key, value?, deltas, room),
    }
}

#[inline(always)]
fn put_parts(
    key: Option<&[u8]>,
    value: &[u8],
    [time, offset]: [Varint; 2],
    room: &mut [u8],
) -> Option<usize> {
    let (key_len, key) = (Varint::of_short(length(key) as u32), key.unwrap_or_default());
    let value_len = Varint::of_short(2 * value.len() as u32);
    let len = 1 + time.len + offset.len + key_len.len + key.len() + value_len.len + value.len() + 1;

    let (len, attributes) = (Varint::of_short(2 * len as u32), Varint::of(ATTRIBUTES.into()));
    let mut at = Varint::put([len, attributes, time, offset, key_len], room)?;
    room.get_mut(at..at + key.len())?.copy_from_slice(key);
    at += key.len();
    at += Varint::put([value_len], room.get_mut(at..)?)?;
    let (header_count, place) = room.get_mut(at..=at + value.len())?.split_last_mut()?;
    *header_count = 0;
    place.copy_from_slice(value);
    Some(at + value.len() + 1)
}

/// Of up to three bytes, and written by one store.
#[derive(Clone, Copy)]
struct Varint {
    word: u32,
    len: usize,
}

impl Varint {
    #[inline(always)]
    fn of(value: u32) -> Self {
        match value {
            ..0x4000 => Self::of_short(value),
            _ => Self { word: Self::spread(Self::spread(value, 0), 1), len: 3 },
        }
    }

    /// Of up to two bytes.
    #[inline(always)]
    fn of_short(value: u32) -> Self {
        match value {
            ..0x80 => Self { word: value, len: 1 },
            _ => Self { word: Self::spread(value, 0), len: 2 },
        }
    }

    /// Adding the bits above a byte's seven to themselves moves them up by one.
    #[inline(always)]
    fn spread(word: u32, byte: u32) -> u32 {
        (word + (word & !0 << (8 * byte + 7))) | 0x80 << (8 * byte)
    }

    /// With one check of the room for them all.
    #[inline(always)]
    fn put<const N: usize>(all: [Self; N], room: &mut [u8]) -> Option<usize> {
        let (room, mut len) = (room.first_chunk_mut::<16>()?, 0);
        for varint in all {
            room[len..len + 4].copy_from_slice(&varint.word.to_le_bytes());
            len += varint.len;
        }
        Some(len)
    }
}

/// As a varint's value. Null has length -1.
#[inline(always)]
fn length(bytes: Option<&[u8]>) -> u64 {
    bytes.map_or(zigzag(-1), |bytes| 2 * bytes.len() as u64)
}

#[inline(always)]
fn put_bytes(out: &mut Buffer, bytes: Option<&[u8]>) {
    put_varint(out, length(bytes));
    out.put(bytes.unwrap_or_default());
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
        let bytes: Vec<u8> = (0..1 << 15).map(|_| rng.u8(..)).collect();
        let mut ring = Ring::new(Memory::anonymous(8 << 20).unwrap()).unwrap();
        // Near a power of two, where a varint may change its width.
        let mut number = |bits: u32| ((1_u64 << rng.u32(..bits)) + rng.u64(..16)).saturating_sub(9);
        let mut common = 0;
        for round in 0..20_000 {
            let [key, value] = [7, 11]
                .map(|one_in| Some(&bytes[..number(15) as usize]).filter(|_| round % one_in > 0));
            let (topic, partition) = (&b"t"[..], None);
            let envelope =
                Envelope { topic, partition, timestamp: 0, queued_at: 0, sender: 0, flags: 0 };
            let staged =
                ring.stage(&envelope, &Plain { key, value, headers: &[] }, 4 << 20).unwrap();
            let sign = if round % 3 == 0 { -1 } else { 1 };
            let (time, offset) = (number(23) as i64 * sign, number(23) as u32);

            let (mut fast, mut simple) = (vec![7; staged.size()], Buffer::default());
            put(ring.staged(&staged), time, offset, None, &mut simple);
            if let Some(len) = put_common(ring.staged(&staged), time, offset, &mut fast) {
                assert!(fast[..len] == *simple, "{time} {offset} {:?}", [key, value].map(length));
                common += 1;
            }
        }
        assert!(common > 8_000, "{common}");
    }
}
