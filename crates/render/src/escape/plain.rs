//! Copies a value and looks for bytes to escape in the same pass.
//!
//! `LAST` is the highest byte that may stay as it is.

use super::vector::first_special;

pub(super) const fn is_plain<const LAST: u8>(byte: u8) -> bool {
    byte >= b' ' && byte <= LAST && byte != b'"' && byte != b'\\'
}

/// Copies at least the plain start of `from`, and returns where it ends unless that is the end.
/// `to` is as long as `from`.
///
/// Ends are covered by overlapping blocks, so nothing outside either slice is touched.
#[inline(always)]
pub(super) fn copy_plain<const LAST: u8>(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let to = &mut to[..from.len()];
    match from.len() {
        16.. => copy_blocks::<LAST>(from, to),
        8.. => copy_ends::<LAST, 8>(from, to),
        4.. => copy_ends::<LAST, 4>(from, to),
        1.. => copy_few::<LAST>(from, to),
        0 => None,
    }
}

#[inline(always)]
fn copy_blocks<const LAST: u8>(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let mut copy = |start: usize| {
        let block = *from[start..].first_chunk()?;
        *to[start..].first_chunk_mut()? = block;
        first_special::<LAST>(block).map(|at| start + at)
    };
    let mut start = 0;
    let last = from.len() - 16;
    while start < last {
        if let special @ Some(_) = copy(start) {
            return special;
        }
        start += 16;
    }
    copy(last)
}

/// Copies `N` to `2 * N` bytes, of which the first and the last `N` make one block.
#[inline(always)]
fn copy_ends<const LAST: u8, const N: usize>(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let start = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[start..].copy_from_slice(&from[start..]);
    let mut block = [b' '; 16];
    block[..N].copy_from_slice(&from[..N]);
    block[N..2 * N].copy_from_slice(&from[start..]);
    // A special byte is rare in so short a value, so the place is found the slow way.
    first_special::<LAST>(block).and_then(|_| find_special::<LAST>(from))
}

/// Copies one to three bytes, as the first, the middle and the last.
#[inline(always)]
fn copy_few<const LAST: u8>(from: &[u8], to: &mut [u8]) -> Option<usize> {
    let plain = const { &plain_bytes::<LAST>() };
    let mut copy = |at: usize| {
        to[at] = from[at];
        plain[usize::from(from[at])]
    };
    let is_plain = copy(0) & copy(from.len() / 2) & copy(from.len() - 1);
    if is_plain { None } else { find_special::<LAST>(from) }
}

const fn plain_bytes<const LAST: u8>() -> [bool; 256] {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = is_plain::<LAST>(byte as u8);
        byte += 1;
    }
    table
}

#[cold]
pub(super) fn find_special<const LAST: u8>(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|&byte| !is_plain::<LAST>(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const LAST: u8>() {
        for len in 1..=50 {
            for at in 0..len {
                for byte in 0..=255 {
                    let mut from: Vec<u8> = (b'a'..=b'z').cycle().take(len).collect();
                    from[at] = byte;
                    let mut fast = vec![0; len];
                    let special = find_special::<LAST>(&from);
                    assert_eq!(copy_plain::<LAST>(&from, &mut fast), special, "{from:?}");
                    let plain = special.unwrap_or(len);
                    assert_eq!(fast[..plain], from[..plain]);
                }
            }
        }
    }

    #[test]
    fn blocks_agree_with_bytes_for_every_byte_position_and_length() {
        check::<b'~'>();
        check::<0x7f>();
        check::<0xff>();
    }
}
