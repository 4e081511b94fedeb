//! Entries on disk. `docs/formats/bookie.md` describes the files and what survives which fault.
//!
//! The [`journal`] commits adds and fences to segments, which are also where entries are read from.
//! The [`keeper`] does everything that can wait: it prepares, indexes, rewrites and removes
//! segments. Both are synchronous and are handed the time; the [`crew`] gives each a thread.

mod api;
mod cache;
mod catalog;
mod compaction;
mod crew;
mod folder;
mod format;
mod harm;
mod holdings;
mod index;
mod journal;
mod keeper;
mod lane;
mod layout;
mod local;
mod manifest;
mod meters;
mod queue;
mod reader;
mod replay;
mod rot;
mod scan;
mod space;
mod store;
#[cfg(test)]
mod tests;
pub mod wire;

pub use api::{
    AddDone, AddKind, AddRequest, Bookie, BookieError, BookieState, Connector, DiskUse,
    LedgerCensus, MasterKey, Presence, ReadRequest,
};
pub use folder::FileError as OpenError;
pub use harm::Doubts;
pub use layout::Layout;
pub use local::{BookieOptions, LocalBookie};
pub use manifest::Identity;
