//! Bounds-checked reading of Kafka's primitive types.

use std::marker::PhantomData;

/// The bytes are not what this version of the response must be.
#[derive(Debug, PartialEq)]
pub struct Malformed;

pub trait Decode<'a>: Sized {
    /// Consumes at least one byte, which is what bounds the work that an array's count can cause.
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    version: i16,
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { bytes, version, flexible }
    }

    pub(super) fn version(&self) -> i16 {
        self.version
    }

    pub(super) fn as_version_zero(&self) -> Self {
        Self::new(self.bytes, 0, false)
    }

    pub(super) fn get<T: Decode<'a>>(&mut self) -> Result<T, Malformed> {
        T::decode(self)
    }

    /// A field that exists from `version` on.
    pub(super) fn since<T: Decode<'a>>(&mut self, version: i16) -> Result<Option<T>, Malformed> {
        (self.version >= version).then(|| self.get()).transpose()
    }

    pub(super) fn skip_tags(&mut self) -> Result<(), Malformed> {
        self.tags(|_, _| Ok(()))
    }

    /// Reads a structure's tagged fields, and decodes the one with `tag` from `version` on.
    pub(super) fn tagged<T: Decode<'a>>(
        &mut self,
        tag: u32,
        version: i16,
    ) -> Result<Option<T>, Malformed> {
        let mut value = None;
        self.tags(|found, mut field| {
            if found == tag {
                value = field.since(version)?;
            }
            Ok(())
        })?;
        Ok(value)
    }

    fn tags(
        &mut self,
        mut visit: impl FnMut(u32, Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        let count = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (tag, len) = (self.varint()?, self.varint()?);
            visit(tag, Self { bytes: self.take(len as usize)?, ..*self })?;
        }
        Ok(())
    }

    /// A string's or an array's length, which is `T` wide in the old encoding. Null counts as 0.
    fn length<T: Decode<'a> + Into<i32>>(&mut self) -> Result<usize, Malformed> {
        if self.flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        match self.get::<T>()?.into() {
            -1 => Ok(0),
            len => len.try_into().map_err(|_| Malformed),
        }
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, Malformed> {
        if let [byte @ ..0x80, rest @ ..] = self.bytes {
            self.bytes = rest;
            return Ok((*byte).into());
        }
        self.long_varint()
    }

    #[inline(never)]
    fn long_varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte: u8 = self.get()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().map_err(|_| Malformed);
            }
        }
        Err(Malformed)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.bytes.split_off(..len).ok_or(Malformed)
    }
}

macro_rules! decode_integers {
    ($($integer:ty),*) => {$(
        impl Decode<'_> for $integer {
            fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
                let (bytes, rest) = reader.bytes.split_first_chunk().ok_or(Malformed)?;
                reader.bytes = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}
decode_integers!(u8, i16, i32, i64, u128);

/// A string, which a broker need not have made valid UTF-8. Null reads as empty.
impl<'a> Decode<'a> for &'a [u8] {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.length::<i16>()?;
        reader.take(len)
    }
}

/// Like a string, with a wider length in the old encoding.
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Decode<'a> for Bytes<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.length::<i32>()?;
        reader.take(len).map(Self)
    }
}

/// An array that was checked when it was decoded, and is decoded again as it is iterated.
pub struct Array<'a, T> {
    reader: Reader<'a>,
    len: usize,
    element: PhantomData<T>,
}

impl<'a, T: Decode<'a>> Decode<'a> for Array<'a, T> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.length::<i32>()?;
        let array = Self { reader: *reader, len, element: PhantomData };
        for _ in 0..len {
            reader.get::<T>()?;
        }
        Ok(array)
    }
}

impl<T> Default for Array<'_, T> {
    fn default() -> Self {
        Self { reader: Reader::new(&[], 0, false), len: 0, element: PhantomData }
    }
}

impl<T> Clone for Array<'_, T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<'a, T: Decode<'a>> Iterator for Array<'a, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.reader.get().ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<'a, T: Decode<'a>> ExactSizeIterator for Array<'a, T> {}
