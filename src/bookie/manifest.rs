//! The files that say whose folder this is and which segments it must have.
//!
//! The manifest has two copies. They are overwritten in place, one after the other, so that a full
//! disk can still take a change and one copy is always whole. The manifest repeats the identity
//! file, so either can restore the other.

use std::path::Path;

use bytes::{Buf, BufMut};
use roaring::RoaringTreemap;

use super::{
    catalog::{Catalog, Deleted, Extent, Limbo},
    folder::{Cause, FileError, FileKind, Folder, Handle, SegmentId, tolerate},
    format::{Salt, seal, unseal},
};
use crate::{
    disk::{Access, Disk},
    names::BookieId,
};

pub const IDENTITY: &str = "identity";
pub const COPIES: [&str; 2] = ["manifest.0", "manifest.1"];
const IDENTITY_MAGIC: [u8; 4] = *b"GMB\x01";
const MANIFEST_MAGIC: [u8; 4] = *b"GMM\x01";
/// What comes before a file's body.
const FRAME_BYTES: usize = 12;
/// With more, two copies may be wrong together, and a wrong salt would make every entry look damaged.
const MOST_FLIPS: u32 = 16;
const LEAST_COPY_BYTES: u64 = 32 << 10;

/// Whose data a folder holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: BookieId,
    pub instance_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub identity: Identity,
    pub salt: Salt,
}

impl Owner {
    /// From whichever file has it. `None` if the folder is missing or holds no bookie.
    pub fn find(disk: &dyn Disk, folder: &Path) -> Result<Option<Self>, FileError> {
        let on_file = Self::read(disk, folder);
        if on_file
            .as_ref()
            .map_or_else(|it| it.cause != Cause::Damaged, Option::is_some)
        {
            return on_file;
        }
        match Manifest::read(disk, folder)? {
            Some((manifest, _)) => Ok(Some(manifest.owner)),
            None => on_file.and_then(|_| Self::piece_together(disk, folder)),
        }
    }

    /// When none of the three files is whole: each bit as two of them have it.
    pub fn piece_together(disk: &dyn Disk, folder: &Path) -> Result<Option<Self>, FileError> {
        let mut files = Vec::new();
        for name in [IDENTITY, COPIES[0], COPIES[1]] {
            let file = Handle::open(disk, folder.join(name), Access::Read);
            match tolerate(Cause::Missing, file)? {
                Some(file) => files.push(file.read_all()?),
                None => return Ok(None),
            }
        }
        let vote = |at: usize| {
            let [a, b, c] = [0, 1, 2].map(|file| files[file].get(at).copied());
            Some(a? & b? | a? & c? | b? & c?)
        };
        let body = Vec::from_iter((FRAME_BYTES..).map_while(vote));
        let outvoted = (files.iter())
            .flat_map(|file| file.iter().skip(FRAME_BYTES).zip(&body))
            .map(|(own, chosen)| (own ^ chosen).count_ones());
        let is_sure = outvoted.sum::<u32>() <= MOST_FLIPS && vote(3) == Some(IDENTITY_MAGIC[3]);
        Ok(Self::decode(&mut &body[..]).filter(|_| is_sure))
    }

    /// `None` if the identity file is missing or damaged.
    pub fn read(disk: &dyn Disk, folder: &Path) -> Result<Option<Self>, FileError> {
        let body = read_body(disk, &folder.join(IDENTITY), IDENTITY_MAGIC)?;
        Ok(body.and_then(|body| Self::decode(&mut &body[..])))
    }

    pub fn write(&self, folder: &Folder) -> Result<(), FileError> {
        let file = folder.open(IDENTITY, Access::Create)?;
        file.write(0, &frame(IDENTITY_MAGIC, |out| self.encode(out)))?;
        file.sync()?;
        folder.sync()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.salt.0);
        for text in [&*self.identity.id.0, &self.identity.instance_id] {
            out.put_u32(text.len() as u32);
            out.put_slice(text.as_bytes());
        }
    }

    fn decode(rest: &mut &[u8]) -> Option<Self> {
        let salt = Salt(rest.try_get_u64().ok()?);
        let mut text = || {
            let length = rest.try_get_u32().ok()? as usize;
            str::from_utf8(rest.split_off(..length)?).ok()
        };
        let (id, instance_id) = (BookieId(text()?.into()), text()?.to_owned());
        let identity = Identity { id, instance_id };
        Some(Self { identity, salt })
    }
}

pub struct Manifest {
    pub owner: Owner,
    pub generation: u64,
    pub next_segment: SegmentId,
    pub first_open_commit: u64,
    pub segments: Vec<(SegmentId, Extent)>,
    pub limbo: Limbo,
    pub deleted: Deleted,
}

impl Manifest {
    /// The newest whole copy, and which copy that is. A failed read is an error unless there is one.
    pub fn read(disk: &dyn Disk, folder: &Path) -> Result<Option<(Self, usize)>, FileError> {
        let (mut found, mut otherwise) = (Vec::new(), Ok(None));
        for (copy, name) in COPIES.iter().enumerate() {
            match read_body(disk, &folder.join(name), MANIFEST_MAGIC) {
                Err(error) if error.cause == Cause::Damaged => {
                    otherwise = otherwise.and(Err(error))
                }
                body => found.extend(body?.and_then(|body| Some((Self::decode(&body)?, copy)))),
            }
        }
        let newest = found.into_iter().max_by_key(|(copy, _)| copy.generation);
        newest.map_or(otherwise, |it| Ok(Some(it)))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.owner.encode(out);
        for field in [self.generation, self.next_segment.0, self.first_open_commit] {
            out.put_u64(field);
        }
        out.put_u32(self.segments.len() as u32);
        for (id, extent) in &self.segments {
            out.put_u64(id.0);
            out.put_u8(match extent.kind {
                _ if !extent.sealed => 0,
                FileKind::Journal => 1,
                _ => 2,
            });
            if extent.sealed {
                for field in [extent.end, extent.commits.start, extent.commits.end] {
                    out.put_u64(field);
                }
                out.put_i64(*extent.ledgers.start());
                out.put_i64(*extent.ledgers.end());
            }
        }
        out.put_u32(self.limbo.0.len() as u32);
        for range in &self.limbo.0 {
            out.put_i64(*range.start());
            out.put_i64(*range.end());
        }
        for ids in &self.deleted.0 {
            ids.serialize_into(&mut *out)
                .expect("a Vec takes any write");
        }
    }

    fn decode(mut rest: &[u8]) -> Option<Self> {
        let rest = &mut rest;
        let number = |rest: &mut &[u8]| rest.try_get_u64().ok();
        let range = |rest: &mut &[u8]| Some(rest.try_get_i64().ok()?..=rest.try_get_i64().ok()?);
        let mut manifest = Self {
            owner: Owner::decode(rest)?,
            generation: number(rest)?,
            next_segment: SegmentId(number(rest)?),
            first_open_commit: number(rest)?,
            segments: Vec::new(),
            limbo: Limbo::default(),
            deleted: Deleted::default(),
        };
        for _ in 0..rest.try_get_u32().ok()? {
            let id = SegmentId(number(rest)?);
            let extent = match rest.try_get_u8().ok()? {
                0 => Extent::open(FileKind::Journal),
                state => Extent {
                    kind: *[FileKind::Journal, FileKind::EntryLog].get(usize::from(state) - 1)?,
                    sealed: true,
                    end: number(rest)?,
                    commits: number(rest)?..number(rest)?,
                    ledgers: range(rest)?,
                },
            };
            manifest.segments.push((id, extent));
        }
        for _ in 0..rest.try_get_u32().ok()? {
            manifest.limbo.add(range(rest)?);
        }
        for ids in &mut manifest.deleted.0 {
            *ids = RoaringTreemap::deserialize_from(&mut *rest).ok()?;
        }
        Some(manifest)
    }
}

pub struct ManifestWriter {
    owner: Owner,
    copies: [Handle; 2],
    /// The copy that may be torn or old, and so must be written before the other is touched.
    weaker: usize,
    generation: u64,
}

impl ManifestWriter {
    /// `newest` is the generation and the copy that [`Manifest::read`] found.
    pub fn open(folder: &Folder, owner: Owner, newest: (u64, usize)) -> Result<Self, FileError> {
        let open = |name: &str| match tolerate(Cause::Missing, folder.open(name, Access::Write))? {
            Some(file) => Ok(file),
            None => folder.open(name, Access::Create),
        };
        let copies = [open(COPIES[0])?, open(COPIES[1])?];
        // A killed process may have left the newest copy, and any name, in the page cache only.
        copies[newest.1].sync()?;
        folder.sync()?;
        Ok(Self {
            owner,
            copies,
            weaker: 1 - newest.1,
            generation: newest.0,
        })
    }

    pub fn snapshot(&mut self, catalog: &Catalog, next_segment: SegmentId) -> Manifest {
        self.generation += 1;
        let segments = catalog.segments.iter();
        Manifest {
            owner: self.owner.clone(),
            generation: self.generation,
            next_segment,
            first_open_commit: catalog.first_open_commit,
            segments: segments
                .map(|(id, held)| (*id, held.extent.clone()))
                .collect(),
            limbo: catalog.limbo.clone(),
            deleted: catalog.deleted.clone(),
        }
    }

    pub fn save(&mut self, manifest: &Manifest) -> Result<(), FileError> {
        let bytes = frame(MANIFEST_MAGIC, |out| manifest.encode(out));
        let room = (2 * bytes.len() as u64).next_multiple_of(LEAST_COPY_BYTES);
        for _ in 0..2 {
            let file = &self.copies[self.weaker];
            if file.size()? < room {
                tolerate(Cause::Full, file.allocate(room))?;
            }
            file.write(0, &bytes)?;
            file.sync()?;
            self.weaker = 1 - self.weaker;
        }
        Ok(())
    }

    pub fn require_linked(&self) -> Result<(), FileError> {
        self.copies[0].require_linked()
    }
}

/// Magic and version, checksum, length of the body, body.
fn frame(magic: [u8; 4], body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = magic.to_vec();
    out.put_u64(0);
    body(&mut out);
    let length = (out.len() - FRAME_BYTES) as u32;
    out[8..12].copy_from_slice(&length.to_be_bytes());
    seal(&mut out);
    out
}

/// `None` if the file is missing or damaged. A failed read, or a whole file of another version, is an error.
fn read_body(disk: &dyn Disk, path: &Path, magic: [u8; 4]) -> Result<Option<Vec<u8>>, FileError> {
    let file = Handle::open(disk, path.to_owned(), Access::Read);
    let Some(file) = tolerate(Cause::Missing, file)? else {
        return Ok(None);
    };
    let bytes = file.read_all()?;
    let Some(mut length) = bytes.get(8..12) else {
        return Ok(None);
    };
    let framed = bytes.get(..FRAME_BYTES + length.get_u32() as usize);
    let version = bytes[3];
    let found = [magic[0], magic[1], magic[2], version];
    match framed.and_then(|framed| unseal(found, framed)) {
        Some(_) if found != magic => Err(file.error(
            Cause::Other,
            format_args!("has format version {version}, which this Geminga cannot read"),
        )),
        body => Ok(body.map(|body| body[4..].to_vec())),
    }
}
