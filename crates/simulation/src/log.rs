//! A partition as a broker keeps it: its records, and what it remembers of producers.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::records::Record;

const WINDOW: usize = 5;
const OUT_OF_ORDER: i16 = 45;
const OLD_EPOCH: i16 = 47;
const FORGOTTEN: i16 = 59;

#[derive(Default)]
pub struct Log {
    /// Each record's number.
    pub records: Vec<u64>,
    producers: BTreeMap<i64, Producer>,
    /// Producer ids and epochs that get this error for anything new.
    spoiled: BTreeMap<(i64, i16), i16>,
    /// Someone else has used the producer ids up to this, with every sequence.
    pub taken_ids: i64,
    /// These records were acknowledged as a repeat of others, and not written.
    pub discarded: Vec<u64>,
}

struct Producer {
    epoch: i16,
    /// This is the newest timestamp in its last batch.
    timestamp: i64,
    /// It holds the first sequence, count and offset of the latest batches.
    batches: VecDeque<(i32, usize, i64)>,
}

pub enum Appended {
    At(i64),
    Duplicate(i64),
}

pub fn number(record: &Record) -> u64 {
    u64::from_be_bytes(record.value.as_ref().unwrap()[..8].try_into().unwrap())
}

impl Log {
    /// Like Kafka, this never compares the records of a batch that it takes for a duplicate.
    pub fn append(&mut self, batch: &[Record]) -> Result<Appended, i16> {
        let Record { producer_id, producer_epoch: epoch, sequence, .. } = batch[0];
        let offset = self.records.len() as i64;
        if (1..=self.taken_ids).contains(&producer_id) {
            self.discarded.extend(batch.iter().map(number));
            return Ok(Appended::Duplicate(0));
        } else if producer_id >= 0 {
            let known = self.producers.get(&producer_id);
            let mut recent =
                known.filter(|it| it.epoch == epoch).into_iter().flat_map(|it| &it.batches);
            if let Some(same) = recent.find(|it| (it.0, it.1) == (sequence, batch.len())) {
                let written = &self.records[same.2 as usize..][..same.1];
                self.discarded.extend(batch.iter().map(number).filter(|it| !written.contains(it)));
                return Ok(Appended::Duplicate(same.2));
            }
            if let Some(&code) = self.spoiled.get(&(producer_id, epoch)) {
                return Err(code);
            }
            // A broker without state takes any sequence.
            if let Some(known) = known {
                let (first, count, _) = known.batches.back().unwrap();
                let expected = if epoch > known.epoch { 0 } else { first + *count as i32 };
                if epoch < known.epoch {
                    return Err(OLD_EPOCH);
                } else if sequence != expected {
                    return Err(OUT_OF_ORDER);
                }
            }
            let producer = self.producers.entry(producer_id).or_insert(Producer {
                epoch,
                timestamp: 0,
                batches: VecDeque::new(),
            });
            if std::mem::replace(&mut producer.epoch, epoch) != epoch {
                producer.batches.clear();
            }
            producer.timestamp = batch.iter().map(|record| record.timestamp).max().unwrap();
            producer.batches.push_back((sequence, batch.len(), offset));
            producer.batches.drain(..producer.batches.len().saturating_sub(WINDOW));
        }
        self.records.extend(batch.iter().map(number));
        Ok(Appended::At(offset))
    }

    /// The broker's idea of this batch's producer no longer matches the producer's own.
    pub fn spoil(&mut self, batch: &[Record], code: i16) {
        if code == FORGOTTEN {
            self.producers.remove(&batch[0].producer_id);
        }
        // A broker that has forgotten a producer does not later claim to expect other numbers.
        let said = self.spoiled.entry((batch[0].producer_id, batch[0].producer_epoch));
        said.and_modify(|said| *said = if *said == FORGOTTEN { FORGOTTEN } else { code })
            .or_insert(code);
    }

    /// It no longer recognises any batch of the producers that it knows, and answers `code`.
    pub fn disown_producers(&mut self, code: i16) {
        for (id, producer) in std::mem::take(&mut self.producers) {
            self.spoiled.insert((id, producer.epoch), code);
        }
    }

    /// It forgets, without a word, the producers whose last batch has no later timestamp.
    pub fn expire_producers(&mut self, timestamp: i64) {
        self.producers.retain(|_, producer| producer.timestamp > timestamp);
    }

    /// A snapshot keeps only each producer's last batch.
    pub fn restart(&mut self) {
        for producer in self.producers.values_mut() {
            producer.batches.drain(..producer.batches.len() - 1);
        }
    }
}
