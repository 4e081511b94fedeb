//! Commands for the transaction coordinator.

use super::connection::Connection;
use crate::{broker::BrokerError, protocol::proto};

impl Connection {
    pub(super) fn connect_coordinator(&mut self, request: proto::CommandTcClientConnectRequest) {
        self.no_txn(request.request_id)
    }
    pub(super) fn new_txn(&mut self, request: proto::CommandNewTxn) {
        self.no_txn(request.request_id)
    }
    pub(super) fn add_partitions(&mut self, request: proto::CommandAddPartitionToTxn) {
        self.no_txn(request.request_id)
    }
    pub(super) fn add_subscriptions(&mut self, request: proto::CommandAddSubscriptionToTxn) {
        self.no_txn(request.request_id)
    }
    pub(super) fn end_txn(&mut self, request: proto::CommandEndTxn) {
        self.no_txn(request.request_id)
    }

    fn no_txn(&self, request_id: u64) {
        self.peer
            .answer(request_id, Err(BrokerError::Unsupported("transactions")));
    }
}
