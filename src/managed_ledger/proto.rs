//! The messages of `proto/ManagedLedger.proto`, and their conversions.

use std::collections::BTreeMap;

use crate::names::{Position, TxnId};

include!(concat!(env!("OUT_DIR"), "/geminga.log.rs"));

impl Property {
    pub(super) fn to_map(properties: &[Self]) -> BTreeMap<String, String> {
        let pair = |each: &Self| (each.key.clone(), each.value.clone());
        properties.iter().map(pair).collect()
    }

    pub(super) fn from_map(map: &BTreeMap<String, String>) -> Vec<Self> {
        let property = |(key, value): (&String, &String)| Self {
            key: key.clone(),
            value: value.clone(),
        };
        map.iter().map(property).collect()
    }
}

impl From<Position> for Place {
    fn from(position: Position) -> Self {
        Self {
            ledger_id: position.ledger.0,
            entry_id: position.entry.0,
        }
    }
}

impl From<Place> for Position {
    fn from(place: Place) -> Self {
        Self::new(place.ledger_id, place.entry_id)
    }
}

impl From<TxnId> for Transaction {
    fn from(
        TxnId {
            coordinator,
            number,
        }: TxnId,
    ) -> Self {
        Self {
            coordinator,
            number,
        }
    }
}

impl From<Transaction> for TxnId {
    fn from(
        Transaction {
            coordinator,
            number,
        }: Transaction,
    ) -> Self {
        Self {
            coordinator,
            number,
        }
    }
}
