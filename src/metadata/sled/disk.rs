//! sled, made safe against power loss and a full disk. After a crash it holds a prefix of the
//! changes made through [`Disk`], and that prefix includes every commit.
//!
//! - sled's `flush` only calls `sync_file_range`, so a commit also calls `fdatasync`.
//! - sled takes whatever it has written for durable. It says so in the header of its next segment,
//!   and once that header is written it reuses the segments that the data replaced. No single
//!   operation fills a segment, so syncing after any in which sled wrote keeps ahead of both.
//! - sled puts a page above a quarter of a segment in a blob file, never syncs it, and skips it in
//!   recovery if it is missing. Small keys and values keep every page far below that.
//! - After a failed write sled refuses even reads, so disk space is allocated before it is needed.
//! - sled reads damage as the end of its log, so a count of commits is kept outside it too.

use std::{
    fmt::Display,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use sled::IVec;

use super::{room::Room, tree::TIDY_KEY};
use crate::metadata::MetadataError;

/// A leaf page has about 20 keys at most and an index page 320, which keeps both under 128 KiB.
pub const MAX_ITEM_BYTES: usize = 4300;

const SEGMENT_BYTES: u64 = 512 << 10;
const CACHE_BYTES: u64 = 2 << 20;
/// The least room for any change: the rest of sled's segment, one being written, and one more.
const MARGIN_BYTES: u64 = 3 * SEGMENT_BYTES;

const LOG_FILE: &str = "db";
const RESERVE_FILE: &str = "reserve";
const COMMITS_FILE: &str = "commits";
const COMMITS_KEY: &[u8] = b"commits";

pub fn failure(dir: &Path, cause: impl Display) -> MetadataError {
    let cause = cause.to_string().replace('\n', " ");
    MetadataError::Unavailable(format!("folder {}: {cause}", dir.display()))
}

/// The store's folder, locked against other processes.
pub struct Folder {
    dir: PathBuf,
    commits: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> Result<Self, MetadataError> {
        let commits = create_folder(dir)
            .and_then(|()| open_file(&dir.join(COMMITS_FILE)))
            .map_err(|error| failure(dir, error))?;
        commits.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => failure(dir, "another process is using it"),
            TryLockError::Error(error) => failure(dir, error),
        })?;
        let dir = dir.into();
        Ok(Self { dir, commits })
    }

    /// After a failed sync the page cache may show, as clean, data that is not on the disk.
    pub fn forget_unsynced(&self) {
        #[cfg(target_os = "linux")]
        if let Ok(log) = File::open(self.dir.join(LOG_FILE)) {
            let _ = rustix::fs::fadvise(&log, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    /// A number of commits that were certainly made. It lags after a power loss.
    fn known_commits(&self) -> u64 {
        let mut halves = [[0; 8]; 2];
        let read = self.commits.read_exact_at(halves.as_flattened_mut(), 0);
        let [count, check] = halves.map(u64::from_be_bytes);
        if read.is_ok() && count == !check {
            count
        } else {
            0
        }
    }
}

pub struct Disk {
    db: sled::Db,
    dir: PathBuf,
    log: File,
    commits_file: File,
    commits: u64,
    /// The position in sled's log up to which we have synced.
    synced: i64,
    room: Room,
    changed: bool,
    broken: Option<MetadataError>,
    /// Lets this many more changes through, then fails like a disk.
    #[cfg(test)]
    pub fail_after: Option<usize>,
    /// Runs at the moments when a power loss would do most harm.
    #[cfg(test)]
    pub before_sync: Box<dyn FnMut()>,
}

impl Disk {
    pub fn open(folder: &Folder) -> Result<Self, MetadataError> {
        Self::try_open(folder).map_err(|error| failure(&folder.dir, error))
    }

    fn try_open(folder: &Folder) -> io::Result<Self> {
        let dir = &folder.dir;
        let log = open_file(&dir.join(LOG_FILE))?;
        let mut room = Room::open(log.try_clone()?, open_file(&dir.join(RESERVE_FILE))?)?;
        // The snapshot must not describe writes that a killed process left unsynced.
        log.sync_data()?;
        let db = open_sled(dir)?;

        let stored = db.get(COMMITS_KEY)?;
        let commits = stored.map_or(0, |bytes| number(&bytes).unwrap_or(0));
        let known = folder.known_commits();
        if commits < known {
            return Err(io::Error::other(format!(
                "its files are damaged: {known} commits were made and {commits} can be read; \
                 restore the data directory from a backup"
            )));
        }

        // A full disk can still be read.
        let _ = room.make(MARGIN_BYTES);
        db.flush()?;
        let synced = written(&db);
        log.sync_data()?;
        if commits == 0 {
            File::open(dir.join("conf"))?.sync_all()?;
        }
        // sled syncs its snapshot, but not the name that it then gives it.
        File::open(dir)?.sync_all()?;
        Ok(Self {
            db,
            dir: dir.clone(),
            log,
            commits_file: folder.commits.try_clone()?,
            commits,
            synced,
            room,
            changed: false,
            broken: None,
            #[cfg(test)]
            fail_after: None,
            #[cfg(test)]
            before_sync: Box::new(|| ()),
        })
    }

    pub fn failure(&self, cause: impl Display) -> MetadataError {
        failure(&self.dir, cause)
    }

    pub fn is_new(&self) -> bool {
        self.commits == 0
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<IVec>, MetadataError> {
        self.step(|db| db.get(key))
    }

    /// Visits the keys that start with `prefix` and their values, in order, up to `limit` of them.
    pub fn scan(
        &mut self,
        prefix: &[u8],
        limit: usize,
        mut visit: impl FnMut(IVec, IVec),
    ) -> Result<(), MetadataError> {
        let mut items = self.db.scan_prefix(prefix).take(limit);
        while let Some((key, value)) = self.step(|_| items.next().transpose())? {
            visit(key, value);
        }
        Ok(())
    }

    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> Result<(), MetadataError> {
        // One item holds a whole path, which its page has room to spare for.
        assert!(key.len() + value.len() <= MAX_ITEM_BYTES || key == TIDY_KEY);
        self.change(|db| db.insert(key, value))
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<(), MetadataError> {
        self.change(|db| db.remove(key))
    }

    /// Makes sure that sled can write `bytes` more. A refusal harms nothing.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), MetadataError> {
        self.room
            .make(MARGIN_BYTES + bytes)
            .map_err(|error| self.failure(error))
    }

    pub fn can_defer_commit(&self) -> bool {
        self.changed && self.broken.is_none()
    }

    /// Makes every change durable. After an error the disk must be reopened.
    pub fn commit(&mut self) -> Result<(), MetadataError> {
        if self.changed {
            self.commits += 1;
            self.insert(COMMITS_KEY, &self.commits.to_be_bytes())?;
            self.step(|db| db.flush())?;
            self.changed = false;
            // Only a lower bound, so it needs no sync and may fail.
            let halves = [self.commits, !self.commits].map(u64::to_be_bytes);
            let _ = self.commits_file.write_all_at(halves.as_flattened(), 0);
        }
        self.broken.clone().map_or(Ok(()), Err)
    }

    fn change<T>(
        &mut self,
        work: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<(), MetadataError> {
        #[cfg(test)]
        match &mut self.fail_after {
            Some(0) => self.broken = Some(self.failure("a fault")),
            Some(left) => *left -= 1,
            None => {}
        }
        self.changed = true;
        self.step(work).map(drop)
    }

    /// Runs one sled operation, then syncs whatever sled has written. Even a read may split a page.
    fn step<T>(
        &mut self,
        work: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, MetadataError> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let result = work(&self.db).and_then(|value| {
            let written = written(&self.db);
            if written != self.synced {
                #[cfg(test)]
                (self.before_sync)();
                self.log.sync_data()?;
                self.synced = written;
            }
            Ok(value)
        });
        result.map_err(|error| self.broken.insert(failure(&self.dir, error)).clone())
    }
}

pub fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_be_bytes)
}

/// How far sled has written its log. The path to it is undocumented: one reason to pin the version.
fn written(db: &sled::Db) -> i64 {
    db.context.pagecache.log.stable_offset()
}

fn open_sled(dir: &Path) -> sled::Result<sled::Db> {
    let mut waits = 0..1000;
    loop {
        let config = sled::Config::new()
            .path(dir)
            .segment_size(SEGMENT_BYTES as usize)
            .cache_capacity(CACHE_BYTES)
            .mode(sled::Mode::LowSpace)
            .flush_every_ms(None);
        match config.open() {
            // The folder is ours, so this is a dropped sled whose threads have yet to let go.
            Err(sled::Error::Io(error))
                if error.to_string().starts_with("could not acquire lock")
                    && waits.next().is_some() =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

/// Creates `dir` and its missing parents, durably.
fn create_folder(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&dir)?;
    for parent in dir.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}
