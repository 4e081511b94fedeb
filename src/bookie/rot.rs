//! Tells a flipped bit from a torn write, in the one commit that can be either.
//!
//! A tear leaves whole sectors as they were, so a structure that is one bit from whole was written
//! in full, and may have been confirmed. Nothing is repaired: a tear passes for a flip once in
//! 2^32 for each bit of the structure, which is too often to trust the bytes.

use super::format::{Chunk, Commit, HEADER_BYTES, Place, RECORD_OVERHEAD, read_records};
use crate::protocol::crc32c;

/// CRC32C's, reflected.
const POLYNOMIAL: u32 = 0x82F6_3B78;
const SECTOR: usize = 512;

/// The bit that changes the checksum of `length` bytes by `difference`.
fn locate(difference: u32, length: usize) -> Option<usize> {
    let mut change = 1_u32;
    (0..length * 8).rev().find(|_| {
        change = (change >> 1) ^ ((change & 1) * POLYNOMIAL);
        change == difference
    })
}

fn flip(bytes: &mut [u8], bit: usize) {
    bytes[bit / 8] ^= 1 << (bit % 8);
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Whether a chunk that is not whole would be, but for one bit.
pub fn has_flipped_bit(seed: u32, chunk: &Chunk, bytes: &[u8]) -> bool {
    let mut bad = 0;
    read_records(seed, chunk, bytes, |_, payload| {
        if payload.start == bad + RECORD_OVERHEAD {
            bad = payload.end;
        }
    });
    let located = || {
        let length = RECORD_OVERHEAD - 4 + number(bytes, bad + 4)? as usize;
        let covered = bytes.get(bad + 4..)?.get(..length)?;
        let difference = crc32c(covered) ^ seed ^ number(bytes, bad)?;
        Some((bad + 4) * 8 + locate(difference, length)?)
    };
    // The checksum and the length are tried bit by bit.
    let suspects = located().into_iter().chain(bad * 8..(bad + 8) * 8);
    let mut copy = bytes.to_vec();
    suspects.filter(|bit| bit / 8 < bytes.len()).any(|bit| {
        flip(&mut copy, bit);
        let is_whole = read_records(seed, chunk, &copy, |_, _| {});
        flip(&mut copy, bit);
        is_whole && !is_in_blank_sector(chunk, bytes, bit / 8)
    })
}

/// A sector that was never written is one bit from a payload that is nearly all zeros.
fn is_in_blank_sector(chunk: &Chunk, bytes: &[u8], at: usize) -> bool {
    let within = (chunk.offset as usize + at) % SECTOR;
    let sector = at.saturating_sub(within)..(at + SECTOR - within).min(bytes.len());
    bytes[sector].iter().all(|&byte| byte == 0)
}

/// The commit whose table would be here, but for one bit. `read` gives so many bytes from here on.
pub fn flipped_table<E>(
    place: Place,
    mut read: impl FnMut(usize) -> Result<Vec<u8>, E>,
) -> Result<Option<Commit>, E> {
    let mut header = read(HEADER_BYTES)?;
    if let Some(length) = Commit::probe(place, &header) {
        let mut table = read(length)?;
        let difference = crc32c(&table[..4]) ^ crc32c(&table[8..]) ^ number(&table, 4).unwrap_or(0);
        if let Some(bit) = locate(difference, table.len() - 8) {
            flip(&mut table[8..], bit);
            if let Some(commit) = Commit::decode(place, &table) {
                return Ok(Some(commit));
            }
        }
    }
    for bit in 0..header.len() * 8 {
        flip(&mut header, bit);
        let length = Commit::probe(place, &header);
        flip(&mut header, bit);
        if let Some(length) = length {
            let mut table = read(length)?;
            flip(&mut table, bit);
            if let Some(commit) = Commit::decode(place, &table) {
                return Ok(Some(commit));
            }
        }
    }
    Ok(None)
}
