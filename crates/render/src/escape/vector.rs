//! Finds the first of 16 bytes that needs escaping.
//!
//! SSE2 and NEON belong to their architectures' baselines, so nothing is detected at run time.
#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
pub fn first_special<const LAST: u8>(block: [u8; 16]) -> Option<usize> {
    use std::arch::x86_64::*;

    // SSE2 compares signed bytes only. This moves the plain range to the bottom of theirs.
    const SHIFT: u8 = 0x80 - b' ';
    // SAFETY: the target has SSE2, and the unaligned load reads the block's 16 bytes.
    let mask = unsafe {
        let all = |byte: u8| _mm_set1_epi8(byte as i8);
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let outside =
            _mm_cmpgt_epi8(_mm_add_epi8(bytes, all(SHIFT)), all(LAST.wrapping_add(SHIFT)));
        let quoting =
            _mm_or_si128(_mm_cmpeq_epi8(bytes, all(b'"')), _mm_cmpeq_epi8(bytes, all(b'\\')));
        _mm_movemask_epi8(_mm_or_si128(outside, quoting))
    };
    (mask != 0).then(|| mask.trailing_zeros() as usize)
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
#[inline(always)]
pub fn first_special<const LAST: u8>(block: [u8; 16]) -> Option<usize> {
    use std::arch::aarch64::*;

    // SAFETY: the target has NEON, and the load reads the block's 16 bytes.
    let mask = unsafe {
        let bytes = vld1q_u8(block.as_ptr());
        let outside = vcgtq_u8(vsubq_u8(bytes, vdupq_n_u8(b' ')), vdupq_n_u8(LAST - b' '));
        let quoting =
            vorrq_u8(vceqq_u8(bytes, vdupq_n_u8(b'"')), vceqq_u8(bytes, vdupq_n_u8(b'\\')));
        // NEON has no byte mask; a narrowing shift leaves four bits per byte.
        let nibbles = vshrn_n_u16::<4>(vreinterpretq_u16_u8(vorrq_u8(outside, quoting)));
        vget_lane_u64::<0>(vreinterpret_u64_u8(nibbles))
    };
    (mask != 0).then(|| mask.trailing_zeros() as usize / 4)
}

#[cfg(not(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little")
)))]
pub use portable as first_special;

#[allow(dead_code, reason = "the fallback is compiled everywhere, to be tested everywhere")]
pub fn portable<const LAST: u8>(block: [u8; 16]) -> Option<usize> {
    super::plain::find_special::<LAST>(&block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_instructions_agree_with_the_fallback() {
        let mut rng = ngx_kafka_testkit::seeded();
        for _ in 0..200_000 {
            let block = [(); 16].map(|()| if rng.u8(..8) == 0 { rng.u8(..) } else { b'a' });
            assert_eq!(first_special::<b'~'>(block), portable::<b'~'>(block), "{block:?}");
            assert_eq!(first_special::<0x7f>(block), portable::<0x7f>(block), "{block:?}");
            assert_eq!(first_special::<0xff>(block), portable::<0xff>(block), "{block:?}");
        }
    }
}
