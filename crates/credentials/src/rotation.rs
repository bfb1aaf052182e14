//! A password that changes while it is in use.

use ngx_kafka_client::Credential;

/// Half of a password looks like a whole one, and a file may change before the cluster does. So the
/// last one that worked is kept, and the two take turns for as long as they are refused.
pub struct Rotation {
    newest: Credential,
    proven: Credential,
    is_falling_back: bool,
}

impl Rotation {
    pub fn new(first: Credential) -> Self {
        Self { newest: first.clone(), proven: first, is_falling_back: false }
    }

    /// Returns the one to try next.
    pub fn current(&self) -> &Credential {
        if self.is_falling_back { &self.proven } else { &self.newest }
    }

    pub fn replace(&mut self, newest: Credential) {
        self.newest = newest;
        self.is_falling_back = false;
    }

    pub fn note_accepted(&mut self, used: &Credential) {
        if *used == self.newest {
            self.proven = used.clone();
            self.is_falling_back = false;
        }
    }

    /// Returns whether this makes it go back to the older one.
    pub fn note_refused(&mut self, used: &Credential) -> bool {
        // Several connections may report the same refusal.
        if used != self.current() || self.newest == self.proven {
            return false;
        }
        self.is_falling_back = !self.is_falling_back;
        self.is_falling_back
    }
}
