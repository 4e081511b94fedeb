//! Entries on disk.

mod api;

pub use api::{
    AddDone, AddKind, AddRequest, Bookie, BookieError, BookieState, LedgerCensus, MasterKey,
    ReadRequest,
};
