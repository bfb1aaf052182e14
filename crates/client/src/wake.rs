//! The earliest time at which a client has something to do.

use crate::Millis;

#[derive(Clone, Copy)]
pub(crate) struct Wake(Millis);

impl Wake {
    pub const NEVER: Self = Self(Millis::MAX);

    #[inline]
    pub fn at(&mut self, time: Millis) {
        self.0 = self.0.min(time);
    }

    #[inline]
    pub fn at_once(&mut self) {
        self.0 = 0;
    }

    /// Whether `time` has come. If not, the producer will wake when it does.
    pub fn reached(&mut self, time: Millis, now: Millis) -> bool {
        if time > now {
            self.at(time);
        }
        time <= now
    }

    #[inline]
    pub fn time(self) -> Millis {
        self.0
    }
}
