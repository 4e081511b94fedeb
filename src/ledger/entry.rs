//! BookKeeper's entry layout: a 32-byte header, a digest of the header and payload, the payload.

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use hmac::{Hmac, KeyInit, Mac};
use sha1::{Digest, Sha1};

use super::{DigestType, Extent};
use crate::{
    bookie::MasterKey,
    names::{EntryId, LedgerId},
};

const HEADER_BYTES: usize = 32;
const MAX_DIGEST_BYTES: usize = 20;

fn derive_key(purpose: &str, password: &[u8]) -> [u8; 20] {
    let hash = Sha1::new().chain_update(purpose).chain_update(password);
    hash.finalize().into()
}

pub fn master_key(password: &[u8]) -> MasterKey {
    MasterKey(derive_key("ledger", password))
}

/// What a checked entry says about its ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The last entry that was confirmed when this one was sent.
    pub last_confirmed: EntryId,
    /// The ledger up to and including this entry.
    pub extent: Extent,
}

/// Consecutive entries, back to back in one buffer.
pub struct Batch {
    buffer: Bytes,
    overhead: usize,
    before: Extent,
    pub after: Extent,
}

impl Batch {
    pub fn first(&self) -> EntryId {
        self.before.last.next()
    }

    pub fn count(&self) -> usize {
        (self.after.last.0 - self.before.last.0) as usize
    }

    /// The whole entries whose ids are `wanted`.
    pub fn entries(&self, wanted: impl Fn(EntryId) -> bool) -> Vec<(EntryId, Bytes)> {
        let mut entries = Vec::with_capacity(self.count());
        self.walk(|id, start, end| {
            if wanted(id) {
                entries.push((id, self.buffer.slice(start..end)));
            }
        });
        entries
    }

    pub fn payloads(&self) -> Vec<Bytes> {
        let mut payloads = Vec::with_capacity(self.count());
        self.walk(|_, start, end| payloads.push(self.buffer.slice(start + self.overhead..end)));
        payloads
    }

    /// The running length in each header gives that entry's size, so no offsets are kept.
    fn walk(&self, mut visit: impl FnMut(EntryId, usize, usize)) {
        let (mut start, mut bytes) = (0, self.before.bytes);
        while let Some(header) = self.buffer[start..].first_chunk() {
            let [_, id, _, length] = fields(header);
            let end = start + self.overhead + (length as u64 - bytes) as usize;
            visit(EntryId(id), start, end);
            (start, bytes) = (end, length as u64);
        }
    }
}

fn fields(header: &[u8; HEADER_BYTES]) -> [i64; 4] {
    let (words, _) = header.as_chunks();
    std::array::from_fn(|index| i64::from_be_bytes(words[index]))
}

/// Writes and checks the entries of one ledger.
#[derive(Clone, Copy)]
pub struct EntryCodec {
    ledger: LedgerId,
    digest: DigestType,
    mac_key: [u8; 20],
}

impl EntryCodec {
    pub fn new(ledger: LedgerId, digest: DigestType, password: &[u8]) -> Self {
        Self {
            ledger,
            digest,
            mac_key: derive_key("mac", password),
        }
    }

    /// The bytes before an entry's payload.
    pub fn overhead(&self) -> usize {
        HEADER_BYTES
            + match self.digest {
                DigestType::Crc32 => 8,
                DigestType::Mac => 20,
                DigestType::Crc32c => 4,
                DigestType::Dummy => 0,
            }
    }

    /// Lays out the entries that follow `before`.
    pub fn encode(&self, before: Extent, confirmed: EntryId, payloads: &[[&[u8]; 2]]) -> Batch {
        let overhead = self.overhead();
        let sizes = payloads.iter().map(|[a, b]| overhead + a.len() + b.len());
        let mut buffer = Vec::with_capacity(sizes.sum());
        let mut after = before;
        for [head, tail] in payloads {
            after.last = after.last.next();
            after.bytes += (head.len() + tail.len()) as u64;
            let start = buffer.len();
            let header = [self.ledger.0, after.last.0, confirmed.0, after.bytes as i64];
            buffer.extend_from_slice(header.map(i64::to_be_bytes).as_flattened());
            buffer.resize(start + overhead, 0);
            buffer.extend_from_slice(head);
            buffer.extend_from_slice(tail);
            let entry = &mut buffer[start..];
            let digest = self.digest(&entry[..HEADER_BYTES], &entry[overhead..]);
            entry[HEADER_BYTES..overhead].copy_from_slice(&digest[..overhead - HEADER_BYTES]);
        }
        Batch {
            buffer: buffer.into(),
            overhead,
            before,
            after,
        }
    }

    /// Checks that `entry` is intact, and is entry `id` of this ledger.
    pub fn check(&self, id: EntryId, entry: &[u8]) -> Result<Header, &'static str> {
        let too_short = "the entry is shorter than its header";
        let (front, payload) = entry.split_at_checked(self.overhead()).ok_or(too_short)?;
        let (header, digest) = front.split_first_chunk().ok_or(too_short)?;
        if *digest != self.digest(header, payload)[..digest.len()] {
            return Err("the entry's digest is wrong");
        }
        let [ledger, stored_id, last_confirmed, length] = fields(header);
        if ledger != self.ledger.0 || stored_id != id.0 {
            return Err("another entry was returned");
        }
        if !(-1..id.0).contains(&last_confirmed) || length < payload.len() as i64 {
            return Err("the entry's header contradicts itself");
        }
        Ok(Header {
            last_confirmed: EntryId(last_confirmed),
            extent: Extent {
                last: id,
                bytes: length as u64,
            },
        })
    }

    /// The digest, padded at its end.
    fn digest(&self, header: &[u8], payload: &[u8]) -> [u8; MAX_DIGEST_BYTES] {
        let crc = |algorithm| {
            let mut crc = crc_fast::Digest::new(algorithm);
            crc.update(header);
            crc.update(payload);
            crc.finalize().to_be_bytes()
        };
        let mut digest = [0; MAX_DIGEST_BYTES];
        match self.digest {
            DigestType::Crc32 => digest[..8].copy_from_slice(&crc(CrcAlgorithm::Crc32IsoHdlc)),
            DigestType::Crc32c => digest[..4].copy_from_slice(&crc(CrcAlgorithm::Crc32Iscsi)[4..]),
            DigestType::Mac => {
                let mac = Hmac::<Sha1>::new_from_slice(&self.mac_key).expect("HMAC takes any key");
                let mac = mac.chain_update(header).chain_update(payload);
                digest = mac.finalize().into_bytes().into();
            }
            DigestType::Dummy => {}
        }
        digest
    }
}
