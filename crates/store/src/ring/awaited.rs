//! Where each awaited record is, by its serial.
//!
//! A hash table would move all its entries in the one event that makes it grow. A body's records
//! have consecutive serials, so here neighbours share an entry.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

const GROUP: usize = 16;
/// No record lies at the ring's first byte.
const NOWHERE: u32 = 0;

#[derive(Default)]
pub(super) struct Awaited(BTreeMap<u64, [u32; GROUP]>);

impl Awaited {
    /// Replaces any earlier place.
    pub fn insert(&mut self, serial: u64, at: usize) {
        let (group, index) = split(serial);
        self.0.entry(group).or_insert([NOWHERE; GROUP])[index] = at as u32;
    }

    pub fn get(&self, serial: u64) -> Option<usize> {
        let (group, index) = split(serial);
        place(self.0.get(&group)?[index])
    }

    pub fn remove(&mut self, serial: u64) -> Option<usize> {
        let (group, index) = split(serial);
        let Entry::Occupied(mut entry) = self.0.entry(group) else { return None };
        let at = std::mem::replace(&mut entry.get_mut()[index], NOWHERE);
        if *entry.get() == [NOWHERE; GROUP] {
            entry.remove();
        }
        place(at)
    }
}

fn split(serial: u64) -> (u64, usize) {
    (serial / GROUP as u64, (serial % GROUP as u64) as usize)
}

fn place(at: u32) -> Option<usize> {
    (at != NOWHERE).then_some(at as usize)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::Awaited;

    #[test]
    fn it_is_a_map_that_keeps_nothing_once_it_is_empty() {
        let mut rng = ngx_kafka_testkit::seeded();
        let (mut awaited, mut model) = (Awaited::default(), HashMap::new());
        for _ in 0..20_000 {
            let (serial, at) = (u64::MAX - rng.u64(..200), rng.usize(1..1 << 31));
            assert_eq!(awaited.get(serial), model.get(&serial).copied());
            if rng.u8(..4) == 0 {
                awaited.insert(serial, at);
                model.insert(serial, at);
            } else {
                assert_eq!(awaited.remove(serial), model.remove(&serial));
            }
        }
        for (serial, at) in model {
            assert_eq!(awaited.remove(serial), Some(at));
        }
        assert!(awaited.0.is_empty());
    }
}
