//! Serves version 2 of the protocol, whose frames have fixed layouts.

use std::{io, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use super::{EntryHeader, Status, desk::Desk, door::Work, frame::invalid, v3};
use crate::{
    bookie::{AddKind, AddRequest, Bookie, BookieError, MasterKey, ReadRequest},
    names::{EntryId, LedgerId},
};

const VERSION: u8 = 2;
const ADD: u8 = 1;
const READ: u8 = 2;
const AUTH: u8 = 3;
const BATCH_READ: u8 = 7;
const FENCE: u16 = 1;
const RECOVERY: u16 = 2;
const HIGH_PRIORITY: u16 = 4;
/// The Java client takes no larger frame, unless it is set to.
const MAX_BATCH_BYTES: i64 = 5 << 20;
const BATCH_FRAMING: usize = 36;

fn code(status: Status) -> i32 {
    match status {
        Status::Ok => 0,
        Status::NoLedger => 1,
        Status::NoEntry => 2,
        Status::BadRequest => 100,
        Status::Damaged => 101,
        other => other as i32 - 400,
    }
}

fn put_frame(out: &mut Vec<u8>, opcode: u8, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0, 0, 0, 0, VERSION, opcode, 0, 0]);
    body(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn put_result(out: &mut Vec<u8>, status: Status, ledger: LedgerId, entry: i64) {
    out.put_i32(code(status));
    out.put_i64(ledger.0);
    out.put_i64(entry);
}

fn take_key(frame: &mut Bytes) -> io::Result<MasterKey> {
    let mut key = [0; 20];
    frame.try_copy_to_slice(&mut key).map_err(invalid)?;
    Ok(MasterKey(key))
}

pub fn take(desk: &Arc<Desk>, mut frame: Bytes) -> io::Result<Work> {
    let [version, opcode, flags @ ..] = frame.try_get_u32().map_err(invalid)?.to_be_bytes();
    let flags = u16::from_be_bytes(flags);
    match (version, opcode) {
        (VERSION, ADD) => add(flags, frame),
        (VERSION, READ | BATCH_READ) => read(desk.clone(), opcode, flags, frame),
        (VERSION, AUTH) => {
            let mut out = Vec::new();
            put_frame(&mut out, AUTH, |out| {
                out.extend(v3::no_auth().encode_to_vec())
            });
            Ok(Work::Reply(out))
        }
        _ => Err(invalid(format!(
            "operation {opcode} of protocol version {version} is not supported"
        ))),
    }
}

fn add(flags: u16, mut frame: Bytes) -> io::Result<Work> {
    let key = take_key(&mut frame)?;
    let EntryHeader { ledger, id, .. } =
        EntryHeader::of(&frame).ok_or_else(|| invalid("an add holds no entry"))?;
    let kind = match flags {
        _ if flags & RECOVERY != 0 => AddKind::Recovery,
        _ if flags & HIGH_PRIORITY != 0 => AddKind::Priority,
        _ => AddKind::Normal,
    };
    let receipt = move |out: &mut Vec<u8>, outcome: Result<(), &BookieError>| {
        let status = outcome.map_or_else(Status::from, |()| Status::Ok);
        put_frame(out, ADD, |out| put_result(out, status, ledger, id.0));
    };
    let entries = vec![(id, frame)];
    Ok(Work::Add(
        AddRequest {
            ledger,
            key,
            kind,
            entries,
        },
        Box::new(receipt),
    ))
}

fn read(desk: Arc<Desk>, opcode: u8, flags: u16, mut frame: Bytes) -> io::Result<Work> {
    let ledger = LedgerId(frame.try_get_i64().map_err(invalid)?);
    let entry = frame.try_get_i64().map_err(invalid)?;
    let mut take_batch = || {
        Ok::<_, bytes::TryGetError>((
            frame.try_get_i64()?,
            frame.try_get_i32()?,
            frame.try_get_i64()?,
        ))
    };
    let batch = (opcode == BATCH_READ)
        .then(&mut take_batch)
        .transpose()
        .map_err(invalid)?;
    let fence = (flags & FENCE != 0)
        .then(|| take_key(&mut frame))
        .transpose()?;
    Ok(Work::Read(Box::pin(async move {
        let outcome = match batch {
            Some((_, count, bytes)) if entry >= 0 => {
                read_batch(&desk, ledger, entry, count, bytes, fence).await
            }
            _ => desk.read(ledger, entry, fence).await.map(|it| vec![it]),
        };
        let status = outcome
            .as_ref()
            .map_or_else(|it| desk.status(ledger, it), |_| Status::Ok);
        let mut out = Vec::new();
        put_frame(&mut out, opcode, |out| {
            put_result(out, status, ledger, entry);
            batch.inspect(|(serial, ..)| out.put_i64(*serial));
            for entry in outcome.unwrap_or_default() {
                batch.inspect(|_| out.put_u32(entry.len() as u32));
                out.put_slice(&entry);
            }
        });
        out
    })))
}

/// Consecutive entries, at least one.
async fn read_batch(
    desk: &Desk,
    ledger: LedgerId,
    first: i64,
    count: i32,
    bytes: i64,
    fence: Option<MasterKey>,
) -> Result<Vec<Bytes>, BookieError> {
    let count = if count > 0 { count } else { i32::MAX };
    let max_bytes = if bytes > 0 {
        bytes.min(MAX_BATCH_BYTES)
    } else {
        MAX_BATCH_BYTES
    } as usize;
    let last = EntryId(first.saturating_add(i64::from(count) - 1));
    let request = ReadRequest {
        ledger,
        first: EntryId(first),
        last,
        max_bytes,
        fence,
    };
    let (mut batch, mut size) = (Vec::new(), BATCH_FRAMING);
    for (id, entry) in desk.bookie.read(request).await? {
        size += 4 + entry.len();
        if !batch.is_empty() && (id.0 - first != batch.len() as i64 || size > max_bytes) {
            break;
        }
        batch.push(entry);
    }
    Ok(batch)
}
