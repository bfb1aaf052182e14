//! One record's bytes: a fixed header, then topic, key, value and headers.
//!
//! A record holds everything needed to deliver it, so whoever finds the bytes can. Numbers are in
//! the machine's byte order: a ring never leaves its machine.

use crate::cache;

/// Offsets in the fixed header.
pub(crate) mod field {
    /// `u32`, the ring's own: what this entry is, and its size.
    pub const WORD: usize = 0;
    /// `u32`: its queue's number, and whether it is in that queue's published batch.
    pub const QUEUE: usize = 4;
    /// `u32`: its place in its owner's table of links, or an adopter's mark on it.
    pub const LINK: usize = 8;
    pub const SERIAL: usize = 12;
    pub const TIMESTAMP: usize = 20;
    pub const QUEUED_AT: usize = 28;
    pub const PARTITION: usize = 32;
    pub const KEY_LEN: usize = 36;
    pub const VALUE_LEN: usize = 40;
    pub const HEADER_COUNT: usize = 44;
    pub const TOPIC_LEN: usize = 46;
    pub const FLAGS: usize = 47;
    pub const SENDER: usize = 48;
}

/// The bits of [`Envelope::flags`].
pub mod flag {
    /// Its sender waits for it, and may take it back.
    pub const AWAITED: u8 = 1;
    /// Its sender is told if it fails.
    pub const TOLD: u8 = 2;
    /// Its partition is the number given modulo the topic's partitions.
    pub const HASHED: u8 = 4;
    /// Its topic was not named by a request.
    pub const TRUSTED: u8 = 8;
    /// It means what its sender likes.
    pub const MARKED: u8 = 16;
    /// It was first queued somewhere else.
    pub const IMPORTED: u8 = 32;
    /// The spool still has it, and knows it by its sender's number.
    pub const LEASED: u8 = 64;
    /// It has been counted as one that Kafka may get twice.
    pub const REPEATED: u8 = 128;
}

/// What a record takes beyond its topic, key, value and headers, before alignment.
pub const RECORD_OVERHEAD: usize = 52;

/// A null key or value, or no partition.
const ABSENT: u32 = u32::MAX;

/// The slice given was too short.
#[derive(Debug, PartialEq)]
pub struct NoRoom;

/// Writes a record's parts in place, each returning its length or `None` for null. A part may be
/// asked for again with a longer slice, and may scribble on all of the slice.
pub trait Content {
    fn key(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom>;
    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom>;
    fn header_count(&self) -> u16;
    fn header_name(&self, index: usize) -> &[u8];
    fn header_value(&self, index: usize, out: &mut [u8]) -> Result<usize, NoRoom>;

    /// Whether the header is left out when its value is empty.
    fn is_header_optional(&self, _index: usize) -> bool {
        false
    }

    /// What the parts will take, if that is known without writing them. Writing them then cannot panic.
    fn known_size(&self) -> Option<usize> {
        None
    }
}

/// What is known of a record before it is rendered.
pub struct Envelope<'a> {
    /// It has at most 255 bytes.
    pub topic: &'a [u8],
    pub partition: Option<u32>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// Monotonic milliseconds.
    pub queued_at: u64,
    /// Who is to hear of its fate, or zero.
    pub sender: u32,
    pub flags: u8,
}

/// A record in a ring.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    fixed: &'a [u8; RECORD_OVERHEAD],
    parts: &'a [u8],
}

impl<'a> Record<'a> {
    /// `bytes` is one whole entry as [`write`] left it.
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        let (fixed, parts) = bytes.split_first_chunk().expect("an entry holds a fixed header");
        Self { fixed, parts }
    }

    /// Whether an entry that anyone may have written can be read as a record.
    pub(crate) fn is_sound(bytes: &[u8]) -> bool {
        let Some((fixed, parts)) = bytes.split_first_chunk() else { return false };
        let record = Record { fixed, parts };
        let lengths =
            [field::KEY_LEN, field::VALUE_LEN].map(|at| record.optional(at).unwrap_or(0) as usize);
        record.topic_len() + lengths[0] + lengths[1] <= parts.len()
            && record.headers().count() == record.header_count().into()
    }

    /// The bytes that it takes in the ring.
    #[inline]
    pub fn size(&self) -> usize {
        RECORD_OVERHEAD + self.parts.len()
    }

    /// It rises with each record of a ring.
    #[inline]
    pub fn serial(&self) -> u64 {
        u64::from_ne_bytes(self.read(field::SERIAL))
    }

    #[inline]
    pub fn timestamp(&self) -> i64 {
        i64::from_ne_bytes(self.read(field::TIMESTAMP))
    }

    /// Milliseconds in the ring, modulo 49 days.
    #[inline]
    pub fn age(&self, now: u64) -> u64 {
        (now as u32).wrapping_sub(self.number(field::QUEUED_AT)).into()
    }

    #[inline]
    pub fn partition(&self) -> Option<u32> {
        Some(self.number(field::PARTITION)).filter(|&it| it != ABSENT || self.has(flag::HASHED))
    }

    #[inline]
    pub fn has(&self, any_of: u8) -> bool {
        self.flags() & any_of != 0
    }

    #[inline]
    pub fn flags(&self) -> u8 {
        self.fixed[field::FLAGS]
    }

    #[inline]
    pub fn sender(&self) -> u32 {
        self.number(field::SENDER)
    }

    #[inline]
    pub fn topic(&self) -> &'a [u8] {
        &self.parts[..self.topic_len()]
    }

    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.optional(field::KEY_LEN).map(|len| &self.after_topic()[..len as usize])
    }

    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.optional(field::VALUE_LEN).map(|len| &self.after_key()[..len as usize])
    }

    /// This is cheaper than asking for each.
    #[inline(always)]
    pub fn key_and_value(&self) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        let key_len = self.optional(field::KEY_LEN);
        let value_len = self.optional(field::VALUE_LEN);
        let (key, rest) = self.after_topic().split_at(key_len.unwrap_or(0) as usize);
        (key_len.map(|_| key), value_len.map(|len| &rest[..len as usize]))
    }

    #[inline]
    pub fn header_count(&self) -> u16 {
        u16::from_ne_bytes(self.read(field::HEADER_COUNT))
    }

    /// Returns the headers' names with their values.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let mut rest = &self.after_key()[self.value().map_or(0, <[u8]>::len)..];
        let mut take = move || {
            let (len, after) = rest.split_first_chunk()?;
            let (bytes, after) = after.split_at_checked(u32::from_ne_bytes(*len) as usize)?;
            rest = after;
            Some(bytes)
        };
        (0..self.header_count()).map_while(move |_| Some((take()?, take()?)))
    }

    #[inline]
    pub(crate) fn number(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.read(at))
    }

    #[inline]
    fn topic_len(&self) -> usize {
        self.fixed[field::TOPIC_LEN].into()
    }

    #[inline]
    fn after_topic(&self) -> &'a [u8] {
        &self.parts[self.topic_len()..]
    }

    #[inline]
    fn after_key(&self) -> &'a [u8] {
        &self.after_topic()[self.optional(field::KEY_LEN).unwrap_or(0) as usize..]
    }

    #[inline]
    fn optional(&self, at: usize) -> Option<u32> {
        Some(self.number(at)).filter(|&number| number != ABSENT)
    }

    #[inline]
    fn read<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.fixed[at..].first_chunk().expect("a field lies in the fixed header")
    }
}

/// Estimates the [`Record::size`] of a record. Returns `None` if that takes rendering it, and
/// `scratch` is too short.
#[inline(always)]
pub fn measure(topic: &[u8], content: &impl Content, scratch: &mut [u8]) -> Option<usize> {
    let known = content.known_size().map(|size| RECORD_OVERHEAD + size);
    known.or_else(|| rendered_size(content, scratch)).map(|size| size + topic.len())
}

#[cold]
#[inline(never)]
fn rendered_size(content: &impl Content, scratch: &mut [u8]) -> Option<usize> {
    let nameless =
        Envelope { topic: &[], partition: None, timestamp: 0, queued_at: 0, sender: 0, flags: 0 };
    write(scratch, 0, &nameless, content).ok().map(|(len, _)| len)
}

/// Writes all but the first three fields, which are the ring's. Returns the length, and whether
/// there is a key.
#[inline(always)]
pub(crate) fn write(
    out: &mut [u8],
    serial: u64,
    envelope: &Envelope,
    content: &impl Content,
) -> Result<(usize, bool), NoRoom> {
    let (fixed, parts) = out.split_first_chunk_mut::<RECORD_OVERHEAD>().ok_or(NoRoom)?;
    let topic_len = u8::try_from(envelope.topic.len()).map_err(|_| NoRoom)?;
    let mut len = copy_name(envelope.topic, parts)?;
    let key = content.key(&mut parts[len..])?;
    len += key.unwrap_or(0);
    let value = content.value(&mut parts[len..])?;
    len += value.unwrap_or(0);
    let mut header_count = 0_u16;
    for index in 0..content.header_count().into() {
        let name = with_length(&mut parts[len..], |out| copy(content.header_name(index), out))?;
        let value = with_length(&mut parts[len + name..], |out| content.header_value(index, out))?;
        let is_empty = value == size_of::<u32>();
        if !(is_empty && content.is_header_optional(index)) {
            len += name + value;
            header_count += 1;
        }
    }

    let mut set = |at: usize, bytes: &[u8]| fixed[at..at + bytes.len()].copy_from_slice(bytes);
    let length = |len: Option<usize>| len.map_or(ABSENT, |len| len as u32).to_ne_bytes();
    set(field::SERIAL, &serial.to_ne_bytes());
    set(field::TIMESTAMP, &envelope.timestamp.to_ne_bytes());
    set(field::QUEUED_AT, &(envelope.queued_at as u32).to_ne_bytes());
    set(field::PARTITION, &envelope.partition.unwrap_or(ABSENT).to_ne_bytes());
    set(field::KEY_LEN, &length(key));
    set(field::VALUE_LEN, &length(value));
    set(field::HEADER_COUNT, &header_count.to_ne_bytes());
    set(field::TOPIC_LEN, &[topic_len]);
    set(field::FLAGS, &[envelope.flags]);
    set(field::SENDER, &envelope.sender.to_ne_bytes());
    Ok((RECORD_OVERHEAD + len, key.is_some()))
}

fn with_length(
    out: &mut [u8],
    write: impl FnOnce(&mut [u8]) -> Result<usize, NoRoom>,
) -> Result<usize, NoRoom> {
    let (prefix, rest) = out.split_first_chunk_mut().ok_or(NoRoom)?;
    let len = write(rest)?;
    *prefix = (len as u32).to_ne_bytes();
    Ok(prefix.len() + len)
}

#[inline]
fn copy(bytes: &[u8], out: &mut [u8]) -> Result<usize, NoRoom> {
    out.get_mut(..bytes.len()).ok_or(NoRoom)?.copy_from_slice(bytes);
    Ok(bytes.len())
}

/// Most names are so short that a call to `memcpy` would cost more than the copying.
#[inline(always)]
fn copy_name(name: &[u8], out: &mut [u8]) -> Result<usize, NoRoom> {
    let len = name.len();
    let out = out.get_mut(..len).ok_or(NoRoom)?;
    if let 8..=16 = len {
        out[..8].copy_from_slice(&name[..8]);
        out[len - 8..].copy_from_slice(&name[len - 8..]);
    } else {
        out.copy_from_slice(name);
    }
    Ok(len)
}

/// A [`Content::value`] that already exists as bytes.
#[inline]
pub fn copy_value(bytes: &[u8], out: &mut [u8]) -> Result<usize, NoRoom> {
    cache::copy(bytes, out.get_mut(..bytes.len()).ok_or(NoRoom)?);
    Ok(bytes.len())
}

/// Content that already exists as bytes.
#[derive(Default)]
pub struct Plain<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// There are at most 65,535.
    pub headers: &'a [(&'a [u8], &'a [u8])],
}

impl Content for Plain<'_> {
    #[inline]
    fn key(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.key.map(|key| copy(key, out)).transpose()
    }

    #[inline]
    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.value.map(|value| copy_value(value, out)).transpose()
    }

    #[inline]
    fn header_count(&self) -> u16 {
        self.headers.len().try_into().expect("at most 65,535 headers")
    }

    fn header_name(&self, index: usize) -> &[u8] {
        self.headers[index].0
    }

    fn header_value(&self, index: usize, out: &mut [u8]) -> Result<usize, NoRoom> {
        copy(self.headers[index].1, out)
    }

    #[inline(always)]
    fn known_size(&self) -> Option<usize> {
        u16::try_from(self.headers.len()).ok()?;
        let headers = self.headers.iter().map(|(name, value)| 8 + name.len() + value.len());
        let [key, value] = [self.key, self.value].map(|part| part.map_or(0, <[u8]>::len));
        Some(key + value + headers.sum::<usize>())
    }
}
