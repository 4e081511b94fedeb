//! Serves version 3 of the protocol, whose frames are protobuf messages, and Geminga's additions.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;

use super::{
    ADDITIONS, Status,
    desk::{Desk, MAX_CONFIRMATION_BYTES},
    door::Work,
    frame::{self, invalid},
    master_key, numbered,
    proto::{Auth, Header, Request, Response, request, response, response::Body},
};
use crate::{
    bookie::{AddKind, AddRequest, Bookie, BookieError, ReadRequest},
    names::{EntryId, LedgerId},
};

pub const VERSION: i32 = 3;
pub const FENCE: i32 = 1;
const WITH_ENTRY: i32 = 2;
pub const RECOVERY: i32 = 1;

pub fn no_auth() -> Auth {
    Auth {
        plugin: "AuthDisabledPlugin".into(),
        payload: Bytes::new(),
    }
}

fn response(header: Header, status: Status, body: Option<Body>) -> Response {
    let header = Header {
        version: VERSION,
        priority: None,
        ..header
    };
    Response {
        header,
        status: status.into(),
        body,
        cause: None,
    }
}

pub fn reply(header: Header, status: Status, body: impl Into<Option<Body>>) -> Vec<u8> {
    frame::of(&response(header, status, body.into()))
}

/// The reply to one of the additions, which tells the cause of a failure.
fn own_response(header: Header, outcome: Result<Option<Body>, &BookieError>) -> Response {
    let (status, cause) = match outcome {
        Ok(body) => return response(header, Status::Ok, body),
        Err(BookieError::Damaged(cause)) => (Status::Damaged, Some(cause.to_string())),
        Err(BookieError::Unavailable(cause)) => (Status::Io, Some(cause.to_string())),
        Err(error) => (error.into(), None),
    };
    Response {
        cause,
        ..response(header, status, None)
    }
}

fn about_ledger(status: Status, ledger: i64, body: Option<Bytes>) -> response::Ledger {
    response::Ledger {
        status: status.into(),
        ledger,
        body,
        last_entry: None,
    }
}

fn about_entry(status: Status, ledger: i64, entry: i64) -> response::Entry {
    response::Entry {
        status: status.into(),
        ledger,
        entry,
        body: None,
        max_lac: None,
    }
}

fn add_kind(header: Header, is_recovery: bool) -> AddKind {
    match header.priority() {
        _ if is_recovery => AddKind::Recovery,
        0 => AddKind::Normal,
        _ => AddKind::Priority,
    }
}

pub fn take(desk: &Arc<Desk>, frame: Bytes) -> io::Result<Work> {
    let Request { header, body } = Request::decode(frame).map_err(invalid)?;
    let now = |status, body| Work::Reply(reply(header, status, body));
    let shared = desk.clone();
    Ok(match body {
        Some(request::Body::Add(asked)) => add(header, asked),
        Some(request::Body::AddEntries(asked)) => add_entries(header, asked)?,
        Some(request::Body::Read(asked)) => read(shared, header, asked),
        Some(request::Body::ReadRange(asked)) => read_range(shared, header, asked)?,
        Some(request::Body::ReadLac(asked)) => {
            Work::Read(Box::pin(read_lac(shared, header, asked.ledger)))
        }
        Some(request::Body::ListEntries(asked)) => {
            Work::Read(Box::pin(list(shared, header, asked.ledger)))
        }
        Some(request::Body::WriteLac(asked)) => {
            let key = master_key(&asked.key).filter(|_| asked.body.len() <= MAX_CONFIRMATION_BYTES);
            let confirm = |key| desk.confirm(LedgerId(asked.ledger), key, asked.lac, &asked.body);
            let status = key.map_or(Status::BadRequest, confirm);
            now(
                status,
                Some(Body::WriteLac(about_ledger(status, asked.ledger, None))),
            )
        }
        // Every add that has been answered is on disk already.
        Some(request::Body::Force(asked)) => now(
            Status::Ok,
            Some(Body::Force(about_ledger(Status::Ok, asked.ledger, None))),
        ),
        Some(request::Body::Info(asked)) => {
            let own = desk.bookie.id();
            if let Some(other) = asked.expected_bookie.filter(|it| *it != *own.0) {
                return Err(invalid(format!(
                    "it wants bookie {other:.300?}, and this is {own}"
                )));
            }
            Work::Wait(Box::pin(info(shared, header)))
        }
        Some(request::Body::Deleted(asked)) => Work::Wait(Box::pin(async move {
            shared
                .bookie
                .collect_if_deleted(LedgerId(asked.ledger))
                .await;
            reply(header, Status::Ok, None)
        })),
        Some(request::Body::Auth(_)) => now(Status::Ok, Some(Body::Auth(no_auth()))),
        Some(request::Body::StartTls(_)) | None => now(Status::BadRequest, None),
    })
}

fn add(header: Header, asked: request::Add) -> Work {
    let (ledger, entry) = (asked.ledger, asked.entry);
    let answer = move |status| {
        response(
            header,
            status,
            Some(Body::Add(about_entry(status, ledger, entry))),
        )
    };
    let kind = add_kind(header, asked.flag == Some(RECOVERY));
    let entries =
        numbered(LedgerId(ledger), vec![asked.body]).filter(|it| it[0].0 == EntryId(entry));
    let (Some(key), Some(entries)) = (master_key(&asked.key), entries) else {
        return Work::Reply(frame::of(&answer(Status::BadRequest)));
    };
    let receipt = move |out: &mut Vec<u8>, outcome: Result<(), &BookieError>| {
        frame::put(
            out,
            &answer(outcome.map_or_else(Status::from, |()| Status::Ok)),
        );
    };
    Work::Add(
        AddRequest {
            ledger: LedgerId(ledger),
            key,
            kind,
            entries,
        },
        Box::new(receipt),
    )
}

fn add_entries(header: Header, asked: request::AddEntries) -> io::Result<Work> {
    let ledger = LedgerId(asked.ledger);
    let request = AddRequest {
        ledger,
        key: master_key(&asked.key).ok_or_else(|| invalid("a master key has 20 bytes"))?,
        kind: add_kind(header, asked.is_recovery),
        entries: numbered(ledger, asked.entries)
            .ok_or_else(|| invalid("an add's entries are out of order"))?,
    };
    let receipt = move |out: &mut Vec<u8>, outcome: Result<(), &BookieError>| {
        frame::put(out, &own_response(header, outcome.map(|()| None)));
    };
    Ok(Work::Add(request, Box::new(receipt)))
}

fn read(desk: Arc<Desk>, header: Header, asked: request::Read) -> Work {
    let ledger = LedgerId(asked.ledger);
    let bare = move |status| about_entry(status, asked.ledger, asked.entry);
    let fence = match (asked.flag, asked.key.as_deref().and_then(master_key)) {
        (Some(FENCE), None) => {
            return Work::Reply(reply(
                header,
                Status::BadRequest,
                Body::Read(bare(Status::BadRequest)),
            ));
        }
        (Some(FENCE), key) => key,
        _ => None,
    };
    let previous = asked
        .previous_lac
        .filter(|_| fence.is_none() && asked.entry == EntryId::NONE.0);
    let wait = Duration::from_millis(asked.wait_ms().max(0) as u64);
    let answer = Box::pin(async move {
        let mut found = bare(Status::Ok);
        let outcome = async {
            let Some(previous) = previous else {
                let entry = desk.read(ledger, asked.entry, fence).await?;
                found.max_lac = Some(desk.confirmed_by(ledger, &entry));
                found.body = Some(entry);
                return Ok(());
            };
            let confirmed = desk.wait_past(ledger, previous, wait).await?;
            found.max_lac = Some(confirmed);
            if asked.flag == Some(WITH_ENTRY)
                && confirmed > previous
                && let Ok(entry) = desk.read(ledger, previous + 1, None).await
            {
                (found.entry, found.body) = (previous + 1, Some(entry));
            }
            Ok(())
        };
        if let Err(error) = outcome.await {
            found = bare(desk.status(ledger, &error));
        }
        reply(header, found.status(), Body::Read(found))
    });
    if previous.is_some() {
        Work::Wait(answer)
    } else {
        Work::Read(answer)
    }
}

fn read_range(desk: Arc<Desk>, header: Header, asked: request::ReadRange) -> io::Result<Work> {
    let key = |it: Bytes| master_key(&it).ok_or_else(|| invalid("a master key has 20 bytes"));
    if asked.first < 0 {
        return Err(invalid("a range starts at a negative entry"));
    }
    let request = ReadRequest {
        ledger: LedgerId(asked.ledger),
        first: EntryId(asked.first),
        last: EntryId(asked.last),
        max_bytes: asked.max_bytes.try_into().unwrap_or(usize::MAX),
        fence: asked.fence_key.map(key).transpose()?,
    };
    Ok(Work::Read(Box::pin(async move {
        frame::of(&match desk.bookie.read(request).await {
            Ok(entries) => {
                let entries = entries.into_iter().map(|it| it.1).collect();
                own_response(header, Ok(Some(Body::Range(response::Entries { entries }))))
            }
            Err(error) => own_response(header, Err(&error)),
        })
    })))
}

async fn read_lac(desk: Arc<Desk>, header: Header, ledger: i64) -> Vec<u8> {
    let confirmation = desk.confirmation(LedgerId(ledger)).map(|it| it.1);
    let last = desk.read(LedgerId(ledger), -1, None).await;
    let status = match &last {
        Err(BookieError::Absent) if confirmation.is_some() => Status::Ok,
        Err(error) => error.into(),
        Ok(_) => Status::Ok,
    };
    let body = response::Ledger {
        last_entry: last.ok(),
        ..about_ledger(status, ledger, confirmation)
    };
    reply(header, status, Body::ReadLac(body))
}

async fn list(desk: Arc<Desk>, header: Header, ledger: i64) -> Vec<u8> {
    let listed = desk.list(LedgerId(ledger)).await;
    let status = listed
        .as_ref()
        .map_or_else(|it| desk.status(LedgerId(ledger), it), |_| Status::Ok);
    reply(
        header,
        status,
        Body::ListEntries(about_ledger(status, ledger, listed.ok())),
    )
}

async fn info(desk: Arc<Desk>, header: Header) -> Vec<u8> {
    let disk = desk.bookie.disk_use().await;
    let status = disk.as_ref().map_or_else(Status::from, |_| Status::Ok);
    let info = response::Info {
        status: status.into(),
        total_bytes: disk.iter().map(|it| it.total_bytes as i64).next(),
        free_bytes: disk.iter().map(|it| it.free_bytes as i64).next(),
        additions: Some(ADDITIONS),
    };
    reply(header, status, Body::Info(info))
}
