//! How far beyond a request's size a topic's batches are filled, because they will be compressed.
//!
//! Kafka limits a batch by its compressed size. A partition has one batch in flight, so at a distant
//! broker its throughput is that batch's records per round trip.

/// A batch is planned to take this much of its room, since the next records may compress worse.
const MARGIN: f32 = 0.9;
/// A batch is encoded in about as many parts, and a wrong guess is halved at most four times.
const MAX: f32 = 16.0;

/// This many bytes in the ring are expected to take one in a request.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Fill(f32);

impl Fill {
    /// A request has room for these records even if they do not compress.
    pub const NONE: Self = Self(1.0);

    pub fn new(ring_bytes: usize, request_bytes: usize) -> Self {
        Self((ring_bytes as f32 / request_bytes.max(1) as f32).max(1.0))
    }

    pub fn at_most(self, limit: Self) -> Self {
        Self(self.0.min(limit.0))
    }

    pub fn ring_bytes(self, request_bytes: usize) -> usize {
        (request_bytes as f64 * f64::from(self.0)) as usize
    }

    pub fn request_bytes(self, ring_bytes: usize) -> usize {
        (ring_bytes as f64 / f64::from(self.0)).ceil() as usize
    }

    /// It sinks at once, and at most doubles.
    pub fn observe(&mut self, seen: Self) {
        self.0 = (seen.0 * MARGIN).clamp(1.0, MAX.min(2.0 * self.0));
    }

    /// A request has turned out too large.
    pub fn halve(&mut self) {
        self.0 = (self.0 / 2.0).max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rises_by_degrees_to_below_what_was_seen_and_sinks_at_once() {
        let mut fill = Fill::NONE;
        let planned = [5000, 5000, 5000, 5000, 2000, 500].map(|ring_bytes| {
            fill.observe(Fill::new(ring_bytes, 1000));
            fill.ring_bytes(1000).next_multiple_of(10)
        });
        assert_eq!(planned, [2000, 4000, 4500, 4500, 1800, 1000]);
        (0..20).for_each(|_| fill.observe(Fill::new(1_000_000, 1000)));
        assert_eq!(fill.ring_bytes(1000), 16_000);
    }

    #[test]
    fn what_is_planned_for_a_room_fits_it() {
        let mut rng = ngx_kafka_testkit::seeded();
        for _ in 0..10_000 {
            let (fill, room) = (Fill::new(rng.usize(..20_000), 1000), rng.usize(..100_000_000));
            assert!(fill.request_bytes(fill.ring_bytes(room)) <= room);
            assert_eq!(Fill::NONE.request_bytes(room), room);
        }
    }
}
