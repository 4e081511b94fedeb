//! The names of a bookie's files, and access to them whose every error names the file.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::disk::{self, Access, Disk, File, Space};

/// Numbers the segments of one folder, journal and entry logs together. Never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FileKind {
    Journal,
    EntryLog,
    Index,
}

impl FileKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::EntryLog => "entrylog",
            Self::Index => "index",
        }
    }

    pub fn name(self, id: SegmentId) -> String {
        format!("{:010}.{}", id.0, self.extension())
    }

    /// `None` for a name that [`Self::name`] does not give.
    pub fn parse(name: &str) -> Option<(SegmentId, Self)> {
        let number: i64 = name.split_once('.')?.0.parse().ok()?;
        let id = SegmentId(number.try_into().ok()?);
        let mut kinds = [Self::Journal, Self::EntryLog, Self::Index].into_iter();
        Some((id, kinds.find(|kind| kind.name(id) == name)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Missing,
    Full,
    /// Wrong bytes, or a failed read.
    Damaged,
    /// What was written can no longer be trusted to last, so the bookie must stop.
    Fatal,
    Other,
}

/// One line that names the file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
    pub(super) cause: Cause,
}

impl FileError {
    pub(super) fn new(path: &Path, cause: Cause, problem: impl fmt::Display) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.to_string(),
            cause,
        }
    }

    fn io(path: &Path, action: &str, error: io::Error) -> Self {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => Cause::Missing,
            _ if disk::is_full(&error) => Cause::Full,
            _ => Cause::Other,
        };
        Self::new(path, cause, format_args!("cannot {action}: {error}"))
    }

    fn unsynced(path: &Path, error: io::Error) -> Self {
        Self::new(path, Cause::Fatal, format_args!("fsync failed: {error}"))
    }
}

/// Turns errors of one cause into `None`.
pub fn tolerate<T>(cause: Cause, result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if error.cause == cause => Ok(None),
        result => result.map(Some),
    }
}

#[derive(Clone)]
pub struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
}

impl Folder {
    pub fn create(&self) -> Result<(), FileError> {
        let result = self.disk.create_folder(&self.path);
        result.map_err(|error| FileError::io(&self.path, "create the folder", error))
    }

    pub fn list(&self) -> Result<Vec<String>, FileError> {
        let result = self.disk.list(&self.path);
        result.map_err(|error| FileError::io(&self.path, "list the folder", error))
    }

    pub fn open(&self, name: &str, access: Access) -> Result<Handle, FileError> {
        Handle::open(&*self.disk, self.path.join(name), access)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), FileError> {
        let from = self.path.join(from);
        let result = self.disk.rename(&from, &self.path.join(to));
        result.map_err(|error| FileError::io(&from, "rename", error))
    }

    /// A file that is already gone is no error.
    pub fn remove(&self, name: &str) -> Result<(), FileError> {
        let path = self.path.join(name);
        let result = self.disk.remove(&path);
        let result = result.map_err(|error| FileError::io(&path, "remove", error));
        tolerate(Cause::Missing, result).map(drop)
    }

    pub fn sync(&self) -> Result<(), FileError> {
        match self.disk.sync_folder(&self.path) {
            Ok(()) => Ok(()),
            Err(error) if disk::is_out_of_handles(&error) => {
                Err(FileError::io(&self.path, "open the folder", error))
            }
            Err(error) => Err(FileError::unsynced(&self.path, error)),
        }
    }

    pub fn space(&self) -> Result<Space, FileError> {
        self.disk.space(&self.path).map_err(|error| {
            let problem = format_args!("the bookie's folder is out of reach: {error}");
            FileError::new(&self.path, Cause::Fatal, problem)
        })
    }

    pub fn error(&self, name: &str, cause: Cause, problem: impl fmt::Display) -> FileError {
        FileError::new(&self.path.join(name), cause, problem)
    }
}

pub struct Handle {
    file: Arc<dyn File>,
    path: PathBuf,
}

impl Handle {
    pub fn open(disk: &dyn Disk, path: PathBuf, access: Access) -> Result<Self, FileError> {
        match disk.open(&path, access) {
            Ok(file) => Ok(Self { file, path }),
            Err(error) => Err(FileError::io(&path, "open", error)),
        }
    }

    /// Short if the file ends first.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::new();
        match self.file.read_at(offset, length, &mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) => Err(self.error(Cause::Damaged, format_args!("cannot read: {error}"))),
        }
    }

    pub fn read_all(&self) -> Result<Vec<u8>, FileError> {
        self.read(0, self.size()? as usize)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), FileError> {
        self.named("write", self.file.write_at(offset, bytes))
    }

    pub fn size(&self) -> Result<u64, FileError> {
        self.named("get the size", self.file.size())
    }

    pub fn truncate(&self, size: u64) -> Result<(), FileError> {
        self.named("truncate", self.file.truncate(size))
    }

    pub fn allocate(&self, size: u64) -> Result<(), FileError> {
        self.named("allocate", self.file.allocate(size))
    }

    pub fn sync(&self) -> Result<(), FileError> {
        let result = self.file.sync();
        result.map_err(|error| FileError::unsynced(&self.path, error))
    }

    pub fn require_linked(&self) -> Result<(), FileError> {
        match self.file.is_linked() {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.error(Cause::Fatal, "removed while the bookie was running")),
            Err(error) => Err(self.error(Cause::Fatal, error)),
        }
    }

    pub fn error(&self, cause: Cause, problem: impl fmt::Display) -> FileError {
        FileError::new(&self.path, cause, problem)
    }

    fn named<T>(&self, action: &str, result: io::Result<T>) -> Result<T, FileError> {
        result.map_err(|error| FileError::io(&self.path, action, error))
    }
}
