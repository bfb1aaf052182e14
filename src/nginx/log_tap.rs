//! Hears every line of every error log, as one more log in each of nginx's chains.

use std::ptr::{self, NonNull};

use ngx::ffi::{self, ngx_cycle_t, ngx_listening_t, ngx_log_t};

/// The first log of a level's chain. It lives as long as its configuration.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogChain(NonNull<ngx_log_t>);

#[derive(Clone, Copy)]
pub struct Tap {
    /// Lines of this level are heard, and graver ones.
    pub level: u32,
    /// It runs in signal handlers, on threads and in the master. So it must not allocate, lock, use
    /// a thread-local, panic or change `errno`.
    pub hear: fn(line: &[u8]),
}

impl LogChain {
    /// # Safety
    ///
    /// `head` is null, or the `error_log` of a level of the configuration that is being read.
    pub unsafe fn from_raw(head: *mut ngx_log_t) -> Option<Self> {
        NonNull::new(head).map(Self)
    }
}

impl Tap {
    /// Joins `chains`, the main one and those of all listeners. Returns false for lack of memory.
    ///
    /// # Safety
    ///
    /// nginx is running the cycle's `init_module` hooks, and `chains` are of that cycle.
    pub unsafe fn attach(self, cycle: *mut ngx_cycle_t, mut chains: Vec<LogChain>) -> bool {
        // SAFETY: by the caller's promise. The array of listeners is stepped through by its own size.
        unsafe {
            let array = &(*cycle).listening;
            let listener = |at| array.elts.byte_add(at * array.size).cast::<ngx_listening_t>();
            let listeners: Vec<_> = (0..array.nelts).map(listener).collect();
            chains.extend(LogChain::from_raw(&raw mut (*cycle).new_log));
            chains.extend(listeners.iter().filter_map(|&it| LogChain::from_raw((*it).logp)));
            chains.sort();
            chains.dedup();
            if !chains.into_iter().all(|chain| self.join(chain, (*cycle).pool)) {
                return false;
            }
            // Each listener has copied the head of its chain by now.
            for listener in listeners {
                if let Some(head) = (*listener).logp.as_ref() {
                    let copy = &mut (*listener).log;
                    *copy = ngx_log_t { handler: copy.handler, data: copy.data, ..*head };
                }
            }
        }
        true
    }

    /// The tap becomes the head, so a process that is killed while it writes a line to a file has
    /// passed that line on already. A head keeps its address, and has the chain's most verbose level.
    unsafe fn join(self, chain: LogChain, pool: *mut ffi::ngx_pool_t) -> bool {
        // SAFETY: the chain and the pool are of one live cycle, and the allocation is checked.
        unsafe {
            let node = ffi::ngx_pcalloc(pool, size_of::<(ngx_log_t, Self)>());
            let node = node.cast::<(ngx_log_t, Self)>();
            if node.is_null() {
                return false;
            }
            let head = &mut *chain.0.as_ptr();
            node.write((*head, self));
            head.next = &raw mut (*node).0;
            head.writer = Some(write);
            head.wdata = (&raw mut (*node).1).cast();
            if self.level as usize > head.log_level {
                head.log_level = self.level as usize;
                // An exiting process goes on with the first log that has a file, at that log's level.
                head.file = ptr::null_mut();
            }
        }
        true
    }
}

unsafe extern "C" fn write(log: *mut ngx_log_t, level: usize, line: *mut u8, len: usize) {
    // SAFETY: `join` has put a tap beside this writer, and nginx passes a line of that length.
    unsafe {
        let tap = &*(*log).wdata.cast::<Tap>();
        if level <= tap.level as usize {
            (tap.hear)(std::slice::from_raw_parts(line, len));
        }
    }
}
