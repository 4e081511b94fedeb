//! Entries on disk.

mod api;
mod local;

pub use api::{
    AddDone, AddKind, AddRequest, Bookie, BookieError, BookieState, LedgerCensus, MasterKey,
    ReadRequest,
};
pub use local::{BookieOptions, Identity, LocalBookie, OpenError};
