//! Finds the memory for a producer's ring.

use std::io;

use ngx_kafka_store::{Memory, Ring};

use crate::slots::SlotHandle;
use crate::{Field, Level, Role, Settings, Slots};

/// Where the system will not map all of `buffer`, a smaller ring is better than none.
pub fn allocate(
    settings: &Settings,
    slots: &Slots,
    handle: Option<&SlotHandle>,
) -> io::Result<Ring> {
    let map = |size| match handle {
        Some(handle) if settings.role != Role::LuaClient => {
            let ring = Ring::shared(handle.share_ring(size)?)?;
            // The worker that replaces this one will have to map this ring beside its own.
            Memory::check_address_space(size)?;
            Ok(ring)
        }
        _ => Ring::new(Memory::anonymous(size)?),
    };
    let ring = map(settings.buffer).or_else(|error| {
        let mut halves = (1..usize::BITS).map(|steps| settings.buffer >> steps);
        let largest = halves.find(|&size| size <= Ring::MIN_SIZE || map(size).is_ok()).unwrap_or(0);
        // Requests need address space too, and so does the ring of a worker that has gone.
        let size = (largest / 4).max(Ring::MIN_SIZE);
        let ring = map(size)?;
        let text = format!(
            "cannot map a \"buffer\" of {} bytes with room to adopt another, so this worker has one of {size}: {error}",
            settings.buffer
        );
        slots.log(Level::Error, &settings.name, &text);
        io::Result::Ok(ring)
    })?;
    if let Some(handle) = handle {
        handle.slot.set(Field::BufferLimit, ring.capacity() as u64);
    }
    Ok(ring)
}
