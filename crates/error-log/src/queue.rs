//! Lines that wait in shared memory, from any number of writers to one reader at a time.
//!
//! A writer may be a signal handler, so it takes no lock and makes no call. It reserves words by
//! moving the head, fills them, and publishes them by writing the first: the mark. A mark is the
//! entry's position mixed with a secret, so neither old words nor a client's text can pass for one,
//! and a reader can find the next entry after a writer that was killed halfway.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Memory is given back in blocks of this many words, a multiple of every page size in use.
const BLOCK: u64 = 8 * 1024;
/// An entry starts with its mark, and a word that holds its time and its length.
const ENTRY_HEADER: u64 = 2;
const LENGTH_BITS: u32 = 16;
/// After this many milliseconds, an entry that is not published counts as its writer's last.
const UNFINISHED_AFTER: u64 = 2_000;

/// The words of the first block. Positions count words, and never wrap.
#[derive(Clone, Copy)]
enum Word {
    Head,
    Tail,
    /// The id of the process that is reading, or zero.
    Reader,
    Lost,
    Generation,
    Buffered,
    Spooled,
}

#[derive(Clone, Copy)]
pub struct Queue<'a> {
    control: &'a [AtomicU64],
    entries: &'a [AtomicU64],
    secret: u64,
    release: fn(&[AtomicU64]),
}

/// One process's watch on the queue.
pub struct Reader<'a> {
    queue: Queue<'a>,
    stall: Option<Stall>,
}

/// The oldest entry has been this one since then.
#[derive(Clone, Copy)]
struct Stall {
    tail: u64,
    /// No entry reaches across this position.
    head: u64,
    since: u64,
}

/// No other process reads while this lasts.
pub struct Turn<'a> {
    queue: Queue<'a>,
}

impl<'a> Queue<'a> {
    /// An entry can tell no greater length. nginx itself cuts lines sooner, at a length that depends
    /// on its build.
    const MAX_LINE: usize = (1 << LENGTH_BITS) - 1;

    /// `words` are zeros, in at least four whole blocks. `release` is given each block that has been
    /// read, and may turn it into zeros again.
    pub fn new(words: &'a [AtomicU64], secret: u64, release: fn(&[AtomicU64])) -> Self {
        let (control, entries) = words.split_at(BLOCK as usize);
        Self { control, entries, secret, release }
    }

    /// Counts the line as lost if there is no room. `time` is in milliseconds.
    pub fn push(&self, time: u64, line: &[u8]) {
        let line = &line[..line.len().min(Self::MAX_LINE)];
        let Some(start) = self.reserve(line.len()) else {
            self.word(Word::Lost).fetch_add(1, Relaxed);
            return;
        };
        self.at(start + 1).store(time << LENGTH_BITS | line.len() as u64, Relaxed);
        for (position, piece) in (start + ENTRY_HEADER..).zip(line.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..piece.len()].copy_from_slice(piece);
            self.at(position).store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.at(start).store(start ^ self.secret, Release);
    }

    pub fn is_empty(&self) -> bool {
        self.word(Word::Tail).load(Acquire) == self.word(Word::Head).load(Acquire)
    }

    /// Counts the lines that wait. It is for when no reader is left.
    pub fn count(&self) -> u64 {
        let head = self.word(Word::Head).load(Acquire);
        let positions = self.word(Word::Tail).load(Acquire)..head;
        positions.filter(|&position| self.is_published(position)).count() as u64
    }

    /// Returns how many lines have been lost since the last call, by whichever process.
    pub fn take_lost(&self) -> u64 {
        self.word(Word::Lost).swap(0, Relaxed)
    }

    /// Returns the number of the configuration whose workers read the queue.
    pub fn generation(&self) -> u64 {
        self.word(Word::Generation).load(Acquire)
    }

    pub fn start_generation(&self) -> u64 {
        self.word(Word::Generation).fetch_add(1, AcqRel) + 1
    }

    /// The readers keep here how many bytes they have put into buffers, which outlive them.
    pub fn buffered(&self) -> &AtomicU64 {
        self.word(Word::Buffered)
    }

    /// The readers keep here how many bytes they have spooled since Kafka last took a line.
    pub fn spooled(&self) -> &AtomicU64 {
        self.word(Word::Spooled)
    }

    fn reserve(&self, len: usize) -> Option<u64> {
        let advance = |head: u64| {
            // The block that is being read will be released as a whole.
            let first = self.word(Word::Tail).load(Acquire) / BLOCK * BLOCK;
            Some(head + size_of_entry(len)).filter(|&end| end <= first + self.entries.len() as u64)
        };
        self.word(Word::Head).fetch_update(AcqRel, Acquire, advance).ok()
    }

    fn move_tail(&self, to: u64) {
        for block in self.word(Word::Tail).load(Acquire) / BLOCK..to / BLOCK {
            let start = (block * BLOCK) as usize % self.entries.len();
            (self.release)(&self.entries[start..][..BLOCK as usize]);
        }
        self.word(Word::Tail).store(to, Release);
    }

    fn is_published(&self, position: u64) -> bool {
        self.at(position).load(Acquire) == position ^ self.secret
    }

    fn at(&self, position: u64) -> &AtomicU64 {
        &self.entries[position as usize % self.entries.len()]
    }

    fn word(&self, word: Word) -> &AtomicU64 {
        &self.control[word as usize]
    }
}

impl<'a> Reader<'a> {
    pub fn new(queue: Queue<'a>) -> Self {
        Self { queue, stall: None }
    }

    /// Returns for how many milliseconds this reader has seen the same line wait at the front.
    pub fn watch(&mut self, now: u64) -> u64 {
        let tail = self.queue.word(Word::Tail).load(Acquire);
        let head = self.queue.word(Word::Head).load(Acquire);
        self.stall.take_if(|stall| stall.tail != tail);
        if tail == head {
            return 0;
        }
        now - self.stall.get_or_insert(Stall { tail, head, since: now }).since
    }

    /// Returns `None` while another process that is alive has its turn.
    pub fn take_turn(
        &mut self,
        process: u32,
        is_alive: impl Fn(u32) -> bool,
        now: u64,
    ) -> Option<Turn<'a>> {
        let queue = self.queue;
        // A process that finds its own id there has inherited that from one that died.
        let is_over = |other| other == 0 || other == process || !is_alive(other);
        let take = |other: u64| is_over(other as u32).then_some(process.into());
        queue.word(Word::Reader).fetch_update(AcqRel, Acquire, take).ok()?;
        if self.watch(now) >= UNFINISHED_AFTER
            && let Some(Stall { tail, head, .. }) = self.stall
            && !queue.is_published(tail)
        {
            queue.move_tail((tail..head).find(|&it| queue.is_published(it)).unwrap_or(head));
            queue.word(Word::Lost).fetch_add(1, Relaxed);
        }
        Some(Turn { queue })
    }
}

impl Turn<'_> {
    /// Copies the oldest line into `line`, and returns its time. It stays in the queue.
    pub fn peek(&self, line: &mut Vec<u8>) -> Option<u64> {
        let (start, time, len) = self.front()?;
        line.clear();
        for position in start + ENTRY_HEADER..start + size_of_entry(len) {
            line.extend(self.queue.at(position).load(Relaxed).to_ne_bytes());
        }
        line.truncate(len);
        Some(time)
    }

    pub fn pop(&self) {
        if let Some((start, _, len)) = self.front() {
            self.queue.move_tail(start + size_of_entry(len));
        }
    }

    /// Returns the oldest entry's position, time and length.
    fn front(&self) -> Option<(u64, u64, usize)> {
        let queue = &self.queue;
        let start = queue.word(Word::Tail).load(Acquire);
        // An empty queue is not looked into, which would make a page resident.
        if queue.is_empty() || !queue.is_published(start) {
            return None;
        }
        let word = queue.at(start + 1).load(Relaxed);
        let len = (word % (1 << LENGTH_BITS)) as usize;
        Some((start, word >> LENGTH_BITS, len))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.queue.word(Word::Reader).store(0, Release);
    }
}

fn size_of_entry(len: usize) -> u64 {
    ENTRY_HEADER + len.div_ceil(8) as u64
}

#[cfg(test)]
mod tests {
    use std::{iter, mem, thread};

    use super::*;

    fn memory() -> Vec<AtomicU64> {
        iter::repeat_with(AtomicU64::default).take(4 * BLOCK as usize).collect()
    }

    fn queue(words: &[AtomicU64]) -> Queue<'_> {
        Queue::new(words, 0x9e37_79b9_7f4a_7c15, |block| {
            for word in block {
                word.store(0, Relaxed);
            }
        })
    }

    fn read_all(reader: &mut Reader, now: u64) -> Vec<(u64, Vec<u8>)> {
        let turn = reader.take_turn(1, |_| true, now).unwrap();
        let mut lines = Vec::new();
        let mut line = Vec::new();
        while let Some(time) = turn.peek(&mut line) {
            lines.push((time, line.clone()));
            turn.pop();
        }
        lines
    }

    #[test]
    fn writers_that_race_have_each_line_read_whole_and_in_order_or_counted() {
        const LINES: u64 = 20_000;
        let words = memory();
        let queue = queue(&words);
        let text = |writer: u8, number: u64| vec![writer; 1 + number as usize % 300];
        let mut next = [0; 3];
        let mut read = 0;
        thread::scope(|scope| {
            let write = |writer| (0..LINES).for_each(|it| queue.push(it, &text(writer, it)));
            let writers = [0, 1, 2].map(|writer| scope.spawn(move || write(writer)));
            let mut reader = Reader::new(queue);
            while !writers.iter().all(|it| it.is_finished()) || !queue.is_empty() {
                for (number, line) in read_all(&mut reader, 0) {
                    assert!(line == text(line[0], number) && number >= next[line[0] as usize]);
                    next[line[0] as usize] = number + 1;
                    read += 1;
                }
            }
        });
        assert_eq!(read + queue.take_lost(), 3 * LINES);
    }

    #[test]
    fn a_full_queue_keeps_its_oldest_lines_and_works_again() {
        let words = memory();
        let queue = queue(&words);
        for _ in 0..5 {
            (0..200).for_each(|time| queue.push(time, &[b'x'; 2048]));
            let waiting = queue.count();
            let lines = read_all(&mut Reader::new(queue), 0);
            assert!(waiting > 60 && waiting + queue.take_lost() == 200);
            let expected = (0..waiting).map(|time| (time, vec![b'x'; 2048]));
            assert!(lines.into_iter().eq(expected));
        }
    }

    /// nginx writes lines of up to 2,048 bytes, and OpenResty of up to 4,096.
    #[test]
    fn a_line_is_whole_up_to_the_limit_and_cut_beyond_it() {
        let words = memory();
        let queue = queue(&words);
        let cases = [(2048, 2048), (4096, 4096), (65_535, 65_535), (70_000, 65_535)];
        // The rounds take long entries across the queue's end.
        for (len, kept) in cases.repeat(5) {
            let line: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
            queue.push(7, &line);
            let lines = read_all(&mut Reader::new(queue), 0);
            assert!(lines == [(7, line[..kept].to_vec())], "of {len} bytes");
        }
    }

    #[test]
    fn a_writer_that_dies_halfway_costs_its_own_line() {
        let words = memory();
        let queue = queue(&words);
        let mut reader = Reader::new(queue);
        queue.reserve(100);
        queue.push(7, b"next");
        assert_eq!(read_all(&mut reader, 0), []);
        assert_eq!(read_all(&mut reader, UNFINISHED_AFTER - 1), []);
        assert_eq!(read_all(&mut reader, UNFINISHED_AFTER), [(7, b"next".to_vec())]);
        assert_eq!(queue.take_lost(), 1);
    }

    #[test]
    fn a_turn_ends_with_its_process() {
        let words = memory();
        let mut reader = Reader::new(queue(&words));
        mem::forget(reader.take_turn(1, |_| true, 0));
        assert!(reader.take_turn(2, |_| true, 0).is_none());
        mem::forget(reader.take_turn(2, |process| process != 1, 0).unwrap());
        assert!(reader.take_turn(2, |_| true, 0).is_some());
    }
}
