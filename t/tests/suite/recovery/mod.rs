//! Records that outlive their worker, in shared memory or on disk.

mod adoption;
mod chaos;
mod exactly_once;
mod interruptions;
mod scale;
mod spool;
mod spool_faults;
