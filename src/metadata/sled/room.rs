//! Disk space for sled's log, allocated before sled needs it.
//!
//! Giving space back means deleting ledgers, which means writing metadata. So a reserve is held
//! for when the volume is full. It is a file of its own, because sled shortens its log at will and
//! that frees whatever was allocated beyond the end.

use std::{
    fs::File,
    io::{self, ErrorKind},
};

const RESERVE_BYTES: u64 = 8 << 20;
/// Space is allocated and given up in multiples of this.
const STEP_BYTES: u64 = 512 << 10;
/// For the snapshot that sled writes as it opens.
const OPENING_BYTES: u64 = 2 << 20;

pub struct Room {
    log: File,
    /// The log's length when it was last seen, and where its allocated space then ended.
    length: u64,
    end: u64,
    reserve: File,
    reserved: u64,
}

impl Room {
    /// Call this before sled opens.
    pub fn open(log: File, reserve: File) -> io::Result<Self> {
        let mut room = Self {
            length: log.metadata()?.len(),
            end: 0,
            reserved: reserve.metadata()?.len(),
            log,
            reserve,
        };
        if free_bytes(&room.log)? < OPENING_BYTES {
            room.release(OPENING_BYTES)?;
            room.log.set_len(room.length)?;
        }
        Ok(room)
    }

    /// Makes sure that the log can grow by `bytes`, and refills the reserve if there is space.
    pub fn make(&mut self, bytes: u64) -> io::Result<()> {
        let result = self.extend(bytes);
        while self.reserved < RESERVE_BYTES
            && allocate(&self.reserve, self.reserved, STEP_BYTES).is_ok()
            && self.reserve.set_len(self.reserved + STEP_BYTES).is_ok()
        {
            self.reserved += STEP_BYTES;
        }
        metrics::gauge!("geminga_metadata_log_bytes").set(self.length as f64);
        metrics::gauge!("geminga_metadata_reserve_bytes").set(self.reserved as f64);
        result
    }

    fn extend(&mut self, bytes: u64) -> io::Result<()> {
        let length = self.log.metadata()?.len();
        if length < self.length || length > self.end {
            self.end = length;
        }
        self.length = length;
        let wanted = (length + bytes).next_multiple_of(STEP_BYTES);
        // A large value must not use up the reserve.
        if bytes > RESERVE_BYTES / 2 && wanted.saturating_sub(self.end) > free_bytes(&self.log)? {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        while self.end < wanted {
            match allocate(&self.log, length, wanted - length) {
                Ok(()) => self.end = wanted,
                Err(error) if error.kind() == ErrorKind::StorageFull && self.reserved > 0 => {
                    self.release(STEP_BYTES)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn release(&mut self, bytes: u64) -> io::Result<()> {
        self.reserved = self.reserved.saturating_sub(bytes);
        self.reserve.set_len(self.reserved)
    }
}

fn free_bytes(file: &File) -> io::Result<u64> {
    let volume = rustix::fs::fstatvfs(file)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}

/// Allocates blocks and leaves the file's length alone. Where the file system cannot, it only
/// checks that they are free.
fn allocate(file: &File, start: u64, bytes: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::{fs::FallocateFlags, io::Errno};
        match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, bytes) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => {}
            result => return Ok(result?),
        }
    }
    if free_bytes(file)? < bytes {
        return Err(rustix::io::Errno::NOSPC.into());
    }
    Ok(())
}
