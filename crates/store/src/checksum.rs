//! CRC-32C, the checksum of Kafka's batches.
//!
//! On x86-64 the `crc32c` crate spends three instructions on every eight bytes, where one will do.
#![allow(unsafe_code)]

/// Returns the checksum of `bytes` together with what came before them. That of nothing is zero.
pub fn crc32c(before: u32, bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has SSE4.2.
        return !unsafe { sse42::update(!before, bytes) };
    }
    crc32c::crc32c_append(before, bytes)
}

#[cfg(target_arch = "x86_64")]
mod sse42 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u64};

    const POLYNOMIAL: u32 = 0x82f6_3b78;

    /// An instruction's result takes three cycles, so three runs of this many words go side by side.
    const LANE: usize = 32;

    /// What each byte of a state turns into after a lane of zeros.
    static AFTER_LANE: [[u32; 256]; 4] = {
        let mut table = [[0; 256]; 4];
        let mut entry = 0_usize;
        while entry < 4 * 256 {
            let (place, byte) = (entry / 256, entry % 256);
            // The function is linear, so only single bits need to be followed.
            let lowest = byte & byte.wrapping_neg();
            table[place][byte] = if byte == lowest {
                after_zero_bits((byte as u32) << (8 * place), 64 * LANE)
            } else {
                table[place][lowest] ^ table[place][byte ^ lowest]
            };
            entry += 1;
        }
        table
    };

    const fn after_zero_bits(mut state: u32, mut count: usize) -> u32 {
        while count > 0 {
            state = (state >> 1) ^ ((state & 1) * POLYNOMIAL);
            count -= 1;
        }
        state
    }

    #[target_feature(enable = "sse4.2")]
    pub fn update(state: u32, bytes: &[u8]) -> u32 {
        let add = |state, word: &[u8; 8]| _mm_crc32_u64(state, u64::from_le_bytes(*word));
        let (words, last_bytes) = bytes.as_chunks();
        let (blocks, _) = words.as_chunks::<LANE>().0.as_chunks::<3>();
        let mut state = u64::from(state);
        for [first, second, third] in blocks {
            // They start from nothing, so that no block waits for the one before it.
            let mut lanes = [0; 3];
            for at in 0..LANE {
                lanes[0] = add(lanes[0], &first[at]);
                lanes[1] = add(lanes[1], &second[at]);
                lanes[2] = add(lanes[2], &third[at]);
            }
            state = lanes.into_iter().fold(state, |state, lane| after_lane(state) ^ lane);
        }
        let state = words[3 * LANE * blocks.len()..].iter().fold(state, add);
        last_bytes.iter().fold(state as u32, |state, &byte| _mm_crc32_u8(state, byte))
    }

    #[inline(always)]
    fn after_lane(state: u64) -> u64 {
        let bytes = (state as u32).to_le_bytes();
        (0..4).fold(0, |sum, place| sum ^ AFTER_LANE[place][usize::from(bytes[place])]).into()
    }
}
