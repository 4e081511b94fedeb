//! Finds the commits of a segment without its index, past any damage.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Instant};

use super::{
    catalog::Extent,
    folder::{Cause, FileError, Handle, SegmentId, tolerate},
    format::{Commit, HEADER_BYTES, Place, read_records},
    rot,
    store::Store,
};
use crate::{
    disk::{Access, BLOCK},
    names::LedgerId,
};

const WINDOW_BYTES: usize = 256 << 10;
/// A block that fails so many reads in a row is a bad sector.
const READ_TRIES: usize = 4;
/// So many in one segment, or all that it has, mean a disk that is out of reach, and may come back.
const MOST_BAD_BLOCKS: usize = 16;

/// A commit whose table is intact.
pub struct Found {
    pub place: Place,
    pub commit: Commit,
    /// Those with a chunk here that is not whole.
    pub damaged: Vec<LedgerId>,
    /// Some of that damage is more than a flipped bit.
    pub may_be_torn: bool,
}

pub struct Scan {
    pub commits: Vec<Found>,
    /// The offset of the last bad sector.
    pub unreadable: Option<u64>,
    /// The commit after the last one found, if a flipped bit in its table hides it.
    pub hidden: Option<Commit>,
}

/// The segment's commits up to `end`. A few bad sectors count as damage. Any other read that fails
/// says nothing of what is stored, so it fails the scan rather than count as a loss.
pub fn scan(store: &Store, segment: SegmentId, file: &Handle, end: u64) -> Result<Scan, FileError> {
    let mut window = Window {
        file,
        end,
        bytes: Vec::new(),
        start: 0,
        bad_blocks: BTreeSet::new(),
    };
    let mut next = Place {
        salt: store.salt,
        segment,
        offset: 0,
    };
    let mut commits = Vec::new();
    while next.offset < end {
        let found = window.commit_at(next)?;
        next.offset += found.as_ref().map_or(BLOCK, |found| found.commit.size()) as u64;
        commits.extend(found);
    }
    let end_of = |last: &Found| last.place.offset + last.commit.size() as u64;
    next.offset = commits.last().map_or(0, end_of);
    let hidden = rot::flipped_table(next, |length| {
        window.bytes(next.offset, length).map(<[u8]>::to_vec)
    })?;
    let unreadable = window.bad_blocks.pop_last();
    Ok(Scan {
        commits,
        hidden,
        unreadable,
    })
}

struct Window<'a> {
    file: &'a Handle,
    end: u64,
    bytes: Vec<u8>,
    start: u64,
    bad_blocks: BTreeSet<u64>,
}

impl Window<'_> {
    /// Short at the end of the segment.
    fn bytes(&mut self, offset: u64, length: usize) -> Result<&[u8], FileError> {
        let end = (offset + length as u64).min(self.end);
        if offset >= end {
            return Ok(&[]);
        }
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            self.start = offset - offset % BLOCK as u64;
            let size = ((end - self.start) as usize).max(WINDOW_BYTES);
            let size = size.next_multiple_of(BLOCK);
            let whole = self.file.read(self.start, size);
            self.bytes = whole.or_else(|_| self.read_by_block(size))?;
        }
        let rest = self
            .bytes
            .get((offset - self.start) as usize..)
            .unwrap_or_default();
        Ok(&rest[..rest.len().min((end - offset) as usize)])
    }

    /// Bad sectors read as zeros.
    fn read_by_block(&mut self, size: usize) -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::with_capacity(size);
        for at in (self.start..self.end.min(self.start + size as u64)).step_by(BLOCK) {
            let read = || self.file.read(at, BLOCK);
            match (1..READ_TRIES).fold(read(), |block, _| block.or_else(|_| read())) {
                Ok(block) => bytes.extend(block),
                Err(error) => {
                    self.bad_blocks.insert(at);
                    let all = self.end.div_ceil(BLOCK as u64) as usize;
                    if self.bad_blocks.len() >= all.min(MOST_BAD_BLOCKS) {
                        return Err(error);
                    }
                    bytes.extend([0; BLOCK]);
                }
            }
        }
        Ok(bytes)
    }

    fn commit_at(&mut self, place: Place) -> Result<Option<Found>, FileError> {
        let Some(table) = Commit::probe(place, self.bytes(place.offset, HEADER_BYTES)?) else {
            return Ok(None);
        };
        let Some(commit) = Commit::decode(place, self.bytes(place.offset, table)?) else {
            return Ok(None);
        };
        let (mut damaged, mut may_be_torn) = (Vec::new(), false);
        for row in &commit.rows {
            let bytes = self.bytes(row.chunk.offset, row.chunk.length as usize)?;
            let seed = place.salt.seed(row.ledger);
            if !read_records(seed, &row.chunk, bytes, |_, _| {}) {
                may_be_torn = may_be_torn || !rot::has_flipped_bit(seed, &row.chunk, bytes);
                damaged.push(row.ledger);
            }
        }
        damaged.dedup();
        Ok(Some(Found {
            place,
            commit,
            damaged,
            may_be_torn,
        }))
    }
}

/// Judges commits that are known to have been confirmed, and collects who was hurt.
pub struct Audit<'a> {
    store: &'a Store,
    /// The number that the next commit should have.
    pub expected: u64,
    /// The ledgers that a loss of unknown extent may have hit.
    at_risk: RangeInclusive<i64>,
    pub doubted: Vec<RangeInclusive<i64>>,
}

impl<'a> Audit<'a> {
    pub fn new(store: &'a Store, expected: u64, at_risk: RangeInclusive<i64>) -> Self {
        Self {
            store,
            expected,
            at_risk,
            doubted: Vec::new(),
        }
    }

    /// Notes any commits that are missing before this one.
    pub fn reach(&mut self, name: &str, found: &Found) {
        let (commit, offset) = (&found.commit, found.place.offset);
        match commit.number.saturating_sub(self.expected) {
            0 => {}
            1 => {
                let ledgers = &commit.previous;
                self.doubted.extend(ledgers.iter().map(|id| id.0..=id.0));
                let whose = name_some(ledgers);
                let problem = format!("the commit before byte {offset} is lost; in limbo: {whose}");
                self.report(name, &problem);
            }
            lost => self.lose(
                name,
                &format!("{lost} commits before byte {offset} are lost"),
            ),
        }
        self.expected = self.expected.max(commit.number);
    }

    /// Accepts a commit. Its damaged entries stay listed, so that reading them says so.
    pub fn accept(&mut self, name: &str, found: &Found) {
        self.expected = self.expected.max(found.commit.number + 1);
        if !found.damaged.is_empty() {
            let (offset, whose) = (found.place.offset, name_some(&found.damaged));
            let problem = format!("the commit at byte {offset} has damaged entries of {whose}");
            self.report(name, &problem);
        }
    }

    /// Notes that a last commit, of which only the ledgers are known, is lost.
    pub fn lose_last(&mut self, name: &str, commit: &Commit) {
        let ledgers = commit.successor().previous;
        self.doubted.extend(ledgers.iter().map(|id| id.0..=id.0));
        let whose = name_some(&ledgers);
        self.report(name, &format!("its last commit is lost; in limbo: {whose}"));
    }

    /// Notes a loss of unknown extent.
    pub fn lose(&mut self, name: &str, what: &str) {
        self.doubted.push(self.at_risk.clone());
        let (low, high) = (self.at_risk.start().max(&0), self.at_risk.end());
        self.report(name, &format!("{what}; in limbo: ledgers {low} to {high}"));
    }

    fn report(&self, name: &str, problem: &str) {
        let error = self.store.folder.error(name, Cause::Damaged, problem);
        self.store.report_damage(&error);
    }
}

fn name_some(ledgers: &[LedgerId]) -> String {
    let named: Vec<String> = ledgers.iter().take(20).map(|id| id.to_string()).collect();
    match ledgers.len() {
        0 => "no ledger".to_owned(),
        1 => format!("ledger {}", named[0]),
        2..=20 => format!("ledgers {}", named.join(", ")),
        count => format!("ledgers {} and {} more", named.join(", "), count - 20),
    }
}

/// Replaces what the catalog knows of a sealed segment by what a scan finds.
pub fn rebuild(store: &Store, id: SegmentId, now: Instant) -> Result<(), FileError> {
    let extent: Extent = store.catalog.lock().segment(id).extent.clone();
    let name = extent.kind.name(id);
    let mut audit = Audit::new(store, extent.commits.start, extent.ledgers.clone());
    let mut commits = Vec::new();
    match tolerate(Cause::Missing, store.folder.open(&name, Access::Read))? {
        None => audit.lose(&name, "the file is missing, and so is its index"),
        Some(file) => {
            for found in scan(store, id, &file, extent.end)?.commits {
                audit.reach(&name, &found);
                audit.accept(&name, &found);
                commits.push(found);
            }
            if audit.expected < extent.commits.end {
                audit.lose(&name, "its last commits are lost");
            }
        }
    }
    let mut catalog = store.catalog.lock();
    catalog.remove_segment(id);
    catalog.add_segment(id, extent, now);
    for found in commits {
        catalog.record(id, found.place.offset, &found.commit, now);
    }
    for ledgers in audit.doubted {
        catalog.doubt(ledgers);
    }
    Ok(())
}
