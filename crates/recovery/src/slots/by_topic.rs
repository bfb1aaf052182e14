//! Each configured cluster's [`TopicTable`], and what its slots say of the records that wait.
//!
//! Those are listed in each slot, and not added up in the table, so that they go with its records
//! when a worker dies. A word holds a row above a count.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use ngx_kafka_client::{Reason, TopicCounts};

use super::topic_table::{OTHERS, TopicTable, TopicTotals};
use super::{SeqLock, Slots};

const COUNT_BITS: u32 = 44;
/// A list has room for so many rows, and then for their end. The rest count as [`OTHERS`].
const MAX_LISTED: usize = 500;

pub(super) type TopicTables = BTreeMap<String, Rc<TopicTable>>;

impl Slots {
    /// The master calls this before it starts the cluster's workers. `literals` are distinct.
    pub fn prepare_topic_counts(&self, cluster: &str, literals: &[String]) -> io::Result<()> {
        let mut tables = self.topic_tables.borrow_mut();
        let mut table = match tables.get(cluster) {
            Some(table) => TopicTable::clone(table),
            None => TopicTable::new()?,
        };
        table.add_literals(literals)?;
        tables.insert(cluster.into(), table.into());
        Ok(())
    }

    /// Lua's own clients have none.
    pub fn topic_counts(&self, cluster: &str) -> Option<Rc<dyn TopicCounts>> {
        self.topic_table(cluster).map(|table| table as _)
    }

    /// The empty name stands for all topics that have no counts of their own.
    pub fn totals_by_topic(&self, cluster: &str) -> Option<BTreeMap<String, TopicTotals>> {
        let table = self.topic_table(cluster)?;
        let waiting = self.of_cluster(cluster).flat_map(|slot| {
            let counts = slot.counts();
            let buffered = read_list(slot.buffered_by_topic(), counts.buffered);
            buffered.into_iter().chain(read_list(slot.spooled_by_topic(), counts.stats.spooled))
        });
        Some(table.totals(waiting))
    }

    /// `topics` come with their records, and may come more than once.
    pub(crate) fn list_waiting<'a>(
        &self,
        cluster: &str,
        list: SeqLock,
        topics: impl Iterator<Item = (&'a [u8], usize)>,
    ) {
        let Some(table) = self.topic_table(cluster) else { return };
        let mut rows = BTreeMap::<usize, u64>::new();
        for (topic, records) in topics.filter(|&(_, records)| records > 0) {
            let row = table.row(topic);
            let has_room = rows.len() < MAX_LISTED || rows.contains_key(&row);
            *rows.entry(if has_room { row } else { OTHERS }).or_default() += records as u64;
        }
        let words = rows.into_iter().map(|(row, records)| (row as u64) << COUNT_BITS | records);
        list.write(words.chain([0]));
    }

    /// Counts failures of which only the number is known.
    pub(crate) fn count_without_topic(&self, cluster: &str, reason: Reason, records: u64) {
        if let Some(table) = self.topic_table(cluster) {
            table.add_failed(OTHERS, reason, records);
        }
    }

    fn topic_table(&self, cluster: &str) -> Option<Rc<TopicTable>> {
        self.topic_tables.borrow().get(cluster).cloned()
    }
}

/// A list can be a tick behind its slot's counts, so it is cut to the `total` that those give.
fn read_list(list: SeqLock, mut total: u64) -> Vec<(usize, u64)> {
    if total == 0 {
        return Vec::new();
    }
    let words: Vec<_> = list.read(|words| words.take_while(|&word| word != 0).collect());
    let entry = |word: u64| {
        let records = total.min(word & ((1 << COUNT_BITS) - 1));
        total -= records;
        ((word >> COUNT_BITS) as usize, records)
    };
    words.into_iter().map(entry).collect()
}
