//! Large values are not copied into a request. They leave gaps in it, and are read from the ring
//! when they are checksummed, compressed or sent.
//!
//! A gap knows its record only by its place in the batch, so records stay free to move meanwhile.

use std::ops::Range;

use ngx_kafka_store::Record;

/// Where the value of each of a batch's records belongs. Empty if the values were copied.
#[derive(Default)]
pub(crate) struct Gaps {
    /// Each with its length.
    places: Vec<(usize, usize)>,
    /// Of the values together.
    len: usize,
}

impl Gaps {
    pub fn add(&mut self, place: usize, len: usize) {
        self.places.push((place, len));
        self.len += len;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes around them have moved.
    pub fn shift(&mut self, by: isize) {
        self.places.iter_mut().for_each(|(place, _)| *place = place.wrapping_add_signed(by));
    }

    /// Each place with its value. `records` starts with those of the batch.
    pub fn values<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>>,
    ) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.places.iter().map(move |&(place, len)| {
            let value = records.next().map(|record| record.value().unwrap_or_default());
            debug_assert_eq!(value.map(<[u8]>::len), Some(len), "a batch's records have changed");
            (place, value.unwrap_or_default())
        })
    }
}

/// The pieces of `bytes` with `values` in their places, as far as they lie in `range` of the whole.
/// None is empty.
pub(crate) fn fill<'a, 'b: 'a>(
    bytes: &'a [u8],
    values: impl Iterator<Item = (usize, &'b [u8])>,
    range: Range<usize>,
) -> impl Iterator<Item = &'a [u8]> {
    let (mut last_place, mut passed) = (0, 0);
    let pieces = values.chain([(bytes.len(), &[][..])]).flat_map(move |(place, value)| {
        [&bytes[std::mem::replace(&mut last_place, place)..place], value]
    });
    let within = pieces.map_while(move |piece| {
        let [start, end] =
            [range.start, range.end].map(|at| at.saturating_sub(passed).min(piece.len()));
        let is_reached = passed < range.end;
        passed += piece.len();
        is_reached.then(|| &piece[start..end])
    });
    within.filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_is_that_of_the_whole() {
        let values = [(0, &b"AB"[..]), (2, b""), (2, b"C"), (5, b"DEF")];
        let whole = b"ABabCcdeDEF";
        for start in 0..=whole.len() {
            for end in start..=whole.len() + 1 {
                let pieces: Vec<_> = fill(b"abcde", values.into_iter(), start..end).collect();
                assert_eq!(pieces.concat(), whole[start..end.min(whole.len())]);
                assert!(pieces.iter().all(|piece| !piece.is_empty()));
            }
        }
    }
}
