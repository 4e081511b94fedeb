//! The tree of nodes as sled keys, none of them large.
//!
//! A write takes effect with one key, the node's record. Containers and chunks are written before
//! it and removed after it, so a crash can leave only unreferenced ones. The path of such a write
//! is noted first, and tidied when the store opens.

use sha1::{Digest, Sha1};

use super::disk::{self, Disk, Folder};
use crate::metadata::{Expect, MetadataError, Node, Version, rules};

const FORMAT_KEY: &[u8] = b"format";
const FORMAT: &[u8] = b"1";
pub(super) const TIDY_KEY: &[u8] = b"tidy";

const NODE: u8 = b'N';
const CHUNK: u8 = b'V';
const COUNTER: u8 = b'C';

const CHUNK_BYTES: usize = 2048;
/// sled writes a page again as it grows and as it splits.
const WRITE_AMPLIFICATION: u64 = 5;
/// Room that a put leaves unused, so that deletions, which give space back, work for longer.
const DELETION_BYTES: u64 = 512 << 10;
/// The version in a container's record.
const NO_VALUE: i64 = -1;

struct Record {
    name: String,
    version: Option<Version>,
    length: usize,
    /// The value, unless it is in chunks.
    inline: Vec<u8>,
}

impl Record {
    fn container(path: &str) -> Self {
        Self {
            name: rules::split(path).1.into(),
            version: None,
            length: 0,
            inline: Vec::new(),
        }
    }

    /// The version whose chunks hold the value, if they do.
    fn chunked(&self) -> Option<Version> {
        self.version.filter(|_| self.inline.len() < self.length)
    }

    fn encode(&self) -> Vec<u8> {
        let version = self.version.map_or(NO_VALUE, |version| version.0);
        [
            &version.to_be_bytes()[..],
            &(self.length as u32).to_be_bytes(),
            &(self.name.len() as u16).to_be_bytes(),
            self.name.as_bytes(),
            &self.inline,
        ]
        .concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (version, bytes) = bytes.split_first_chunk()?;
        let (length, bytes) = bytes.split_first_chunk()?;
        let (name_length, bytes) = bytes.split_first_chunk()?;
        let (name, inline) = bytes.split_at_checked(u16::from_be_bytes(*name_length).into())?;
        let version = i64::from_be_bytes(*version);
        let length = u32::from_be_bytes(*length) as usize;
        (length <= rules::MAX_VALUE_BYTES).then_some(Self {
            name: String::from_utf8(name.into()).ok()?,
            version: (version != NO_VALUE).then_some(Version(version)),
            length,
            inline: inline.into(),
        })
    }
}

fn key(kind: u8, text: &str) -> Vec<u8> {
    [&[kind][..], &Sha1::digest(text)].concat()
}

/// Siblings share a prefix, which their own children do not.
fn node_key(path: &str) -> Vec<u8> {
    let (parent, name) = rules::split(path);
    [&key(NODE, parent)[..], &Sha1::digest(name)].concat()
}

fn chunk_prefix(path: &str, version: Version) -> Vec<u8> {
    [&key(CHUNK, path)[..], &version.0.to_be_bytes()].concat()
}

/// `path` and the paths above it, upwards, without the root.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(rules::split(path).0))
        .take_while(|path| !path.is_empty())
}

pub struct Tree {
    pub disk: Disk,
}

impl Tree {
    pub fn open(folder: &Folder) -> Result<Self, MetadataError> {
        let mut disk = Disk::open(folder)?;
        match disk.get(FORMAT_KEY)? {
            Some(format) if format == FORMAT => {}
            None if disk.is_new() => disk.insert(FORMAT_KEY, FORMAT)?,
            other => {
                let format = other.unwrap_or_default();
                return Err(disk.failure(format_args!(
                    "it has format \"{}\", and this version of Geminga reads format \"{}\"",
                    format.escape_ascii(),
                    FORMAT.escape_ascii()
                )));
            }
        }
        let mut tree = Self { disk };
        if let Some(path) = tree.disk.get(TIDY_KEY)? {
            tree.tidy(&String::from_utf8_lossy(&path))?;
        }
        tree.disk.commit()?;
        Ok(tree)
    }

    pub fn get(&mut self, path: &str) -> Result<Option<Node>, MetadataError> {
        let Some(record) = self.record(path)? else {
            return Ok(None);
        };
        let Some(version) = record.version else {
            return Ok(None);
        };
        let mut data = record.inline;
        if data.len() < record.length {
            data.reserve_exact(record.length);
            let prefix = chunk_prefix(path, version);
            (self.disk).scan(&prefix, usize::MAX, |_, chunk| data.extend(&*chunk))?;
        }
        if data.len() != record.length {
            return Err(self.damaged(path));
        }
        let data = data.into();
        Ok(Some(Node { data, version }))
    }

    pub fn children(&mut self, path: &str) -> Result<Vec<String>, MetadataError> {
        let mut names = Vec::new();
        self.disk.scan(&key(NODE, path), usize::MAX, |_, bytes| {
            names.push(Record::decode(&bytes).map(|record| record.name));
        })?;
        names.sort_unstable();
        let names: Option<Vec<String>> = names.into_iter().collect();
        names.ok_or_else(|| self.damaged(path))
    }

    pub fn put(
        &mut self,
        path: &str,
        data: &[u8],
        expect: Expect,
    ) -> Result<Version, MetadataError> {
        let old = self.record(path)?;
        let version = rules::next_version(path, old.as_ref().and_then(|old| old.version), expect)?;
        let mut missing_parents = Vec::new();
        if old.is_none() {
            for parent in lineage(path).skip(1) {
                if self.record(parent)?.is_some() {
                    break;
                }
                missing_parents.push(parent);
            }
        }
        let mut record = Record {
            version: Some(version),
            length: data.len(),
            ..Record::container(path)
        };
        if record.name.len() + data.len() <= CHUNK_BYTES {
            record.inline = data.into();
        }
        let was_chunked = old.is_some_and(|old| old.chunked().is_some());

        (self.disk).make_room(DELETION_BYTES + WRITE_AMPLIFICATION * data.len() as u64)?;
        if was_chunked || record.chunked().is_some() || !missing_parents.is_empty() {
            self.disk.insert(TIDY_KEY, path.as_bytes())?;
        }
        for parent in missing_parents.into_iter().rev() {
            self.store(parent, &Record::container(parent))?;
        }
        if record.chunked().is_some() {
            let prefix = chunk_prefix(path, version);
            for (index, chunk) in (0u32..).zip(data.chunks(CHUNK_BYTES)) {
                let key = [&prefix[..], &index.to_be_bytes()].concat();
                self.disk.insert(&key, chunk)?;
            }
        }
        self.store(path, &record)?;
        if was_chunked {
            self.tidy(path)?;
        }
        Ok(version)
    }

    pub fn delete(&mut self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        let current = self.record(path)?.and_then(|record| record.version);
        rules::check_delete(path, current, self.has_children(path)?, expect)?;
        self.disk.make_room(0)?;
        self.disk.insert(TIDY_KEY, path.as_bytes())?;
        self.disk.remove(&node_key(path))?;
        self.tidy(path)
    }

    pub fn next_number(&mut self, path: &str) -> Result<u64, MetadataError> {
        let key = key(COUNTER, path);
        let number = match self.disk.get(&key)? {
            Some(bytes) => disk::number(&bytes).ok_or_else(|| self.damaged(path))?,
            None => 0,
        };
        self.disk.make_room(DELETION_BYTES)?;
        self.disk.insert(&key, &(number + 1).to_be_bytes())?;
        Ok(number)
    }

    /// Removes the chunks of `path` that its record does not use, and the empty containers above it.
    fn tidy(&mut self, path: &str) -> Result<(), MetadataError> {
        let in_use = self.record(path)?.and_then(|record| record.chunked());
        let in_use = in_use.map(|version| chunk_prefix(path, version));
        let mut unused = Vec::new();
        self.disk.scan(&key(CHUNK, path), usize::MAX, |key, _| {
            if !in_use.as_ref().is_some_and(|used| key.starts_with(used)) {
                unused.push(key);
            }
        })?;
        for key in unused {
            self.disk.remove(&key)?;
        }
        for path in lineage(path) {
            if let Some(record) = self.record(path)? {
                if record.version.is_some() || self.has_children(path)? {
                    break;
                }
                self.disk.remove(&node_key(path))?;
            }
        }
        Ok(())
    }

    fn has_children(&mut self, path: &str) -> Result<bool, MetadataError> {
        let mut any = false;
        self.disk.scan(&key(NODE, path), 1, |_, _| any = true)?;
        Ok(any)
    }

    fn record(&mut self, path: &str) -> Result<Option<Record>, MetadataError> {
        let Some(bytes) = self.disk.get(&node_key(path))? else {
            return Ok(None);
        };
        match Record::decode(&bytes) {
            Some(record) if record.name == rules::split(path).1 => Ok(Some(record)),
            _ => Err(self.damaged(path)),
        }
    }

    fn store(&mut self, path: &str, record: &Record) -> Result<(), MetadataError> {
        self.disk.insert(&node_key(path), &record.encode())
    }

    fn damaged(&self, path: &str) -> MetadataError {
        self.disk.failure(format_args!("node {path} is damaged"))
    }
}
