//! The operating system's file system.

use std::{
    fs, io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::Arc,
};

use rustix::{buffer::spare_capacity, io::Errno};

use super::{Access, BLOCK, Disk, File, Space};

pub struct RealDisk;

impl Disk for RealDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&path)?;
        for (depth, parent) in path.ancestors().skip(1).enumerate() {
            // A folder that was there may have been made a moment ago and not synced. But it may
            // also be one that we cannot open, or on a file system that cannot sync.
            let synced = self.sync_folder(parent);
            if depth < missing {
                synced?;
            }
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<String>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let file = fs::OpenOptions::new()
            .read(true)
            .write(access != Access::Read)
            .create(access == Access::Create)
            .truncate(access == Access::Create)
            .open(path)?;
        #[cfg(target_os = "linux")]
        if access == Access::Direct {
            // Some file systems refuse this. The page cache is slower there, but just as safe.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Arc::new(RealFile(file)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(path)?;
        Ok(Space {
            used: stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize,
            free: stat.f_bavail * stat.f_frsize,
        })
    }
}

struct RealFile(fs::File);

impl File for RealFile {
    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        buffer.reserve_exact(length);
        while buffer.len() < start + length {
            let at = offset + (buffer.len() - start) as u64;
            match rustix::io::pread(&self.0, spare_capacity(buffer), at) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        buffer.truncate(start + length);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match self.0.write_all_at(bytes, offset) {
            // A file system may accept direct access, and then refuse our alignment.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                rustix::fs::fcntl_setfl(&self.0, rustix::fs::OFlags::empty())?;
                self.0.write_all_at(bytes, offset)
            }
            result => result,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.0, rustix::fs::FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => {
                let zeros = vec![0; 64 * BLOCK];
                for at in (self.size()?..size).step_by(zeros.len()) {
                    self.write_at(at, &zeros[..zeros.len().min((size - at) as usize)])?;
                }
                Ok(())
            }
            result => Ok(result?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn is_linked(&self) -> io::Result<bool> {
        // Once a file's times have been asked for, Linux records the next write's time exactly, and
        // that makes a small synced write half as slow again. So ask for the link count alone.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, StatxFlags, statx};
            if let Ok(stat) = statx(&self.0, c"", AtFlags::EMPTY_PATH, StatxFlags::NLINK) {
                return Ok(stat.stx_nlink > 0);
            }
        }
        Ok(self.0.metadata()?.nlink() > 0)
    }
}
