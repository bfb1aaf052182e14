//! What is remembered of each file that a worker owns.

use std::io;
use std::ops::Range;

use rangemap::RangeSet;

use super::File;
use super::format::Appendix;

#[derive(Default)]
pub(crate) struct Segment {
    pub len: u64,
    /// This counts the records that have been written to it, and the next those that still wait.
    pub total: u32,
    pub records: usize,
    pub oldest: i64,
    /// These are the ordinals of the records that are out for replay.
    pub leased: RangeSet<u32>,
    /// These are settled, and the file does not yet say so.
    pub unnoted: RangeSet<u32>,
    pub is_version_1: bool,
    /// A reader might not find what is added to it.
    pub is_damaged: bool,
    /// An attempt to rewrite it has failed, as on a full disk, which must not stop its replay.
    pub stays_as_it_is: bool,
}

impl Segment {
    pub fn leased_records(&self) -> usize {
        self.leased.iter().map(Range::len).sum()
    }

    pub fn settle(&mut self, ordinals: Vec<Range<u32>>) {
        self.records = self.records.saturating_sub(ordinals.iter().map(Range::len).sum());
        self.unnoted.extend(ordinals);
    }

    /// After an error the bytes count as not written, though a crash may leave some to be found.
    pub fn append(&mut self, file: &impl File, appendix: Appendix) -> io::Result<()> {
        let written = file.write(self.len, &appendix.bytes).and_then(|()| file.sync());
        written.inspect_err(|_| self.is_damaged |= file.truncate(self.len).is_err())?;
        self.extend(&appendix);
        Ok(())
    }

    /// The appendix is in the file.
    pub fn extend(&mut self, appendix: &Appendix) {
        self.len += appendix.bytes.len() as u64;
        self.records += (appendix.total - self.total) as usize;
        self.total = appendix.total;
    }
}
