//! Tells a body that is plainly not text, whose pieces would be records of no use.

use crate::Error;

/// A body is judged by this much of its start.
const SAMPLE: usize = 1024;

pub(crate) fn check(body: &[u8]) -> Result<(), Error> {
    const AS_UTF_8: &str = "send it in UTF-8";
    const UNPACKED: &str = "send it as it is, or in gzip";
    let sample = &body[..body.len().min(SAMPLE)];
    let (kind, advice) = match sample {
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=0x7f, 0, 0, 0, 1..=0x7f, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0x7f, 0, 0, 0, 1..=0x7f, ..] => ("UTF-32", AS_UTF_8),
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=0x7f, 0, 1..=0x7f, 0, ..]
        | [0, 1..=0x7f, 0, 1..=0x7f, ..] => ("UTF-16", AS_UTF_8),
        [0x1f, 0x8b, ..] => ("gzip", "compress it once, and send \"Content-Encoding: gzip\""),
        // Some text starts with these bytes too.
        [0x78, 0x01 | 0x9c | 0xda, ..] if !is_utf_8(sample) => {
            ("zlib's deflate", "compress it once, and send \"Content-Encoding: deflate\"")
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            ("zstd", "compress it once, and send \"Content-Encoding: zstd\"")
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => ("lz4", UNPACKED),
        [0xff, 6, 0, 0, b's', b'N', ..] | [0x82, b'S', b'N', b'A', ..] => {
            ("framed snappy", UNPACKED)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => ("xz", UNPACKED),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', ..] => ("bzip2", UNPACKED),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", UNPACKED),
        _ if is_binary(sample) => ("binary", "only text is taken here"),
        _ => return Ok(()),
    };
    Err(Error::NotText { kind, advice })
}

/// A stray byte does not make it so, and nor does text in a legacy encoding.
fn is_binary(sample: &[u8]) -> bool {
    // Sums that fit in a byte let the compiler look at many bytes at once.
    let count = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(is_odd(byte))).sum::<u8>();
    let odd: usize = sample.chunks(128).map(|chunk| usize::from(count(chunk))).sum();
    // One in twelve is odd in compressed data, and more in an archive's or a program's header.
    odd >= 2 && (odd > sample.len() / 4 || (odd > sample.len() / 32 && !is_utf_8(sample)))
}

/// Whether it is a control character, other than white space and those that separate fields or set
/// colours in some logs.
fn is_odd(byte: u8) -> bool {
    (byte < 0x1b) & (byte != 1) & !(b'\t'..=b'\r').contains(&byte)
}

/// The sample may end within a character.
fn is_utf_8(sample: &[u8]) -> bool {
    str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none())
}
