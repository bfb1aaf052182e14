//! A spool's directory on a real disk, and who may use it.
//!
//! The file `lock` is empty. Each nginx shares the one byte of it that its identity gives, and
//! stays out if another such byte is held. Each worker holds the byte that is its token. A program
//! that changes the files holds the byte before all identities, which keeps every nginx out. The
//! file's inode and its time of modification are the directory's [`Stamp`].

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ngx_kafka_store::locks::{self, Kind};

use super::{Disk, File, MAX_TOKEN, Name, Stamp};

const LOCK: &str = "lock";
const IDENTITIES: u64 = MAX_TOKEN + 1;
/// Names beyond these wait until others have gone.
const MAX_NAMES: usize = 1 << 20;

pub struct Directory {
    path: PathBuf,
    identity: u32,
    lock: Option<fs::File>,
}

impl Directory {
    /// `identity` is the same for the old and the new binary of an upgrade.
    pub fn new(path: PathBuf, identity: &[u8]) -> Self {
        Self { path, identity: crc32fast::hash(identity), lock: None }
    }

    /// Whether entering would make the lock, and then have to give it to the directory's owner.
    pub fn would_make_lock_for_another(&self) -> bool {
        is_root()
            && fs::metadata(&self.path).is_ok_and(|it| it.uid() != 0)
            && !self.path.join(LOCK).exists()
    }

    /// Whether it has a lock or a segment. Any other is probably a mistake, and must not get a lock.
    pub fn is_spool(&self) -> io::Result<bool> {
        let has_segment = self.list()?.iter().any(|name| Name::parse(name).is_some());
        Ok(has_segment || self.path.join(LOCK).exists())
    }

    /// Whether neither an nginx nor anything else holds it. This changes nothing.
    pub fn is_unused(&self) -> io::Result<bool> {
        match options().write(false).open(self.path.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            lock => Ok(!locks::is_taken(&lock?, 0..2 * IDENTITIES)?),
        }
    }

    /// Keeps everyone else out until this is dropped. Returns false if someone is there already.
    pub fn enter_alone(&mut self) -> io::Result<bool> {
        let lock = self.open_lock()?;
        let is_alone = locks::set(&lock, libc::F_OFD_SETLK, Kind::Exclusive, IDENTITIES)?
            && !locks::is_taken(&lock, 0..2 * IDENTITIES)?;
        self.lock = is_alone.then_some(lock);
        Ok(is_alone)
    }

    fn open_lock(&self) -> io::Result<fs::File> {
        let file = options().create(true).open(self.path.join(LOCK))?;
        // The master makes it for its workers, whose user may change. A hard link that one of them
        // has put here must not give it another file.
        let metadata = file.metadata()?;
        let is_plain = metadata.is_file() && metadata.nlink() == 1 && metadata.len() == 0;
        let owner = fs::metadata(&self.path)?.uid();
        // A filter of system calls may kill for this call, so it is made only where it can help.
        if is_plain && metadata.uid() != owner && is_root() {
            let _ = fchown(&file, Some(owner), None);
        }
        Ok(file)
    }

    fn set_lock(&self, kind: Kind, byte: u64) -> io::Result<bool> {
        locks::set(self.lock.as_ref().ok_or(ErrorKind::NotFound)?, libc::F_OFD_SETLK, kind, byte)
    }
}

impl Disk for Directory {
    type File = fs::File;

    fn enter(&mut self) -> io::Result<bool> {
        if self.lock.as_ref().is_some_and(|lock| lock.metadata().is_ok_and(|it| it.nlink() > 0))
            && self.path.join(LOCK).exists()
        {
            return Ok(false);
        }
        self.lock = None;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let lock = self.open_lock()?;
        let ours = IDENTITIES + 1 + u64::from(self.identity);
        locks::set(&lock, libc::F_OFD_SETLK, Kind::Shared, ours)?;
        if locks::is_taken(&lock, IDENTITIES..ours)?
            || locks::is_taken(&lock, ours + 1..2 * IDENTITIES)?
        {
            return Err(io::Error::other("another nginx is using it, and each needs its own"));
        }
        self.lock = Some(lock);
        Ok(true)
    }

    fn hold_token(&mut self, token: u64) -> io::Result<bool> {
        self.set_lock(Kind::Exclusive, token)
    }

    fn release_token(&mut self, token: u64) {
        let _ = self.set_lock(Kind::None, token);
    }

    fn stamp(&self) -> Stamp {
        let Some(Ok(lock)) = self.lock.as_ref().map(fs::File::metadata) else {
            return Stamp::UNKNOWN;
        };
        Stamp::new(lock.ino() as u32, lock.mtime() as u32)
    }

    fn change_stamp(&self) {
        let Some(lock) = &self.lock else { return };
        // Some file systems count in steps of two seconds.
        let next =
            lock.metadata().and_then(|it| it.modified()).map(|it| it + Duration::from_secs(2));
        // The records matter more than their count, so a failure stops nothing.
        let _ = next.and_then(|next| lock.set_modified(next.max(SystemTime::now())));
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names =
            fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
        let is_ours =
            |name: &io::Result<String>| matches!(name.as_deref(), Ok(LOCK | "lost+found"));
        names.filter(|name| !is_ours(name)).take(MAX_NAMES).collect()
    }

    fn open(&self, name: &str) -> io::Result<fs::File> {
        options().open(self.path.join(name))
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        options().create(true).truncate(true).open(self.path.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.path)?.sync_all()
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let mut filled = 0;
        while let more @ 1.. = self.read_at(&mut bytes[filled..], at + filled as u64)? {
            filled += more;
            if filled == len {
                break;
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, at)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// The directory is the workers', so the master must not follow a link in it or wait on a pipe.
fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

#[allow(unsafe_code)]
fn is_root() -> bool {
    // SAFETY: has no preconditions.
    unsafe { libc::geteuid() == 0 }
}
