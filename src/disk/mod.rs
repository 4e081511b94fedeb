//! Files and folders, behind an interface so that tests can lose power, fill the disk and flip bits.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], and its
//! name by [`Disk::sync_folder`]. Every call may block.

mod real;
#[cfg(test)]
mod sim;

use std::{io, path::Path, sync::Arc};

use rustix::io::Errno;

pub use real::RealDisk;
#[cfg(test)]
pub use sim::{Fault, SimDisk};

/// What direct writes align their memory, offset and length to.
pub const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Reads and writes a file that exists.
    Write,
    /// Like `Write`, but makes the file, or empties it.
    Create,
    /// Like `Write`, but past the page cache where the file system allows it. Every transfer must
    /// be aligned to [`BLOCK`].
    Direct,
}

/// A volume's bytes as `df` counts them: blocks kept for the superuser are in neither number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub used: u64,
    pub free: u64,
}

impl Space {
    pub fn total(self) -> u64 {
        self.used.saturating_add(self.free)
    }
}

pub trait Disk: Send + Sync {
    /// Makes the folder and its missing parents, durably.
    fn create_folder(&self, path: &Path) -> io::Result<()>;

    /// The names in a folder, sorted.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;

    /// Atomically replaces `to`, which is in the same folder.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    fn sync_folder(&self, path: &Path) -> io::Result<()>;

    /// Of the volume that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
}

pub trait File: Send + Sync {
    /// Appends `length` bytes to `buffer`, or fewer if the file ends first.
    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()>;

    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn size(&self) -> io::Result<u64>;

    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Grows the file with zeros to at least `size`, and takes the space from the volume now.
    fn allocate(&self, size: u64) -> io::Result<()>;

    /// `fdatasync`. After an error, unsynced writes may be lost although they still read back.
    fn sync(&self) -> io::Result<()>;

    /// False once the file has no name left, so that what is written to it would vanish.
    fn is_linked(&self) -> io::Result<bool>;
}

/// Whether the error means that the process or the machine has too many open files.
pub fn is_out_of_handles(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

/// Whether the error means that the volume or a quota is full.
pub fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
