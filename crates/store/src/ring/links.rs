//! Where each record is, and who its neighbours in its queue are.
//!
//! Neighbours can lie pages apart. Linked through their own headers, each step along a queue would
//! wait for memory. This table is small enough to stay in the cache, and tells what comes next
//! before the record is read.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct LinkId(pub u32);

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub at: u32,
    pub size: u32,
    pub previous: LinkId,
    pub next: LinkId,
}

pub(super) struct Links {
    /// Has room for a full ring, so that adding one allocates nothing. Only the used pages count.
    all: Vec<Link>,
    /// The first of a chain.
    free: LinkId,
}

/// Has an entry too, which may be written to and means nothing.
pub(super) const NONE: LinkId = LinkId(0);

impl Links {
    pub fn new(records: usize) -> Self {
        let mut all = Vec::with_capacity(1 + records);
        all.push(Link { at: 0, size: 0, previous: NONE, next: NONE });
        Self { all, free: NONE }
    }

    #[inline(always)]
    pub fn add(&mut self, link: Link) -> LinkId {
        let id = self.free;
        if id == NONE {
            self.all.push(link);
            return LinkId(self.all.len() as u32 - 1);
        }
        self.free = std::mem::replace(&mut self[id], link).next;
        id
    }

    #[inline]
    pub fn remove(&mut self, id: LinkId) {
        self[id].next = std::mem::replace(&mut self.free, id);
    }

    /// None is in use. The next ones will lie in the order of their records again.
    pub fn start_over(&mut self) {
        self.all.truncate(1);
        self.free = NONE;
    }

    #[inline]
    pub fn chain(&self, mut id: LinkId) -> impl Iterator<Item = Link> {
        std::iter::from_fn(move || {
            let link = (id != NONE).then(|| self[id])?;
            id = link.next;
            Some(link)
        })
    }
}

impl Index<LinkId> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, id: LinkId) -> &Link {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<LinkId> for Links {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.all[id.0 as usize]
    }
}
