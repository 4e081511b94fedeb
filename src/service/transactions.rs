//! Commands for the transaction coordinator. Each fails through its own reply type, except that a
//! disabled coordinator answers with ERROR, as clients expect.

use std::collections::BTreeSet;

use super::{connection::Connection, errors};
use crate::{
    auth::Caller,
    broker::{Broker, BrokerError},
    names::TxnId,
    protocol::{
        WireCommand,
        proto::{self, ServerError, TxnAction},
    },
};

/// A reply's `error` and `message`.
type Failure = (Option<i32>, Option<String>);

fn failure<T>(outcome: &Result<T, BrokerError>) -> Failure {
    let described = outcome.as_ref().err().map(|error| {
        let code = match error {
            // The one code after which the Java client reconnects and asks again.
            BrokerError::Unavailable(_) | BrokerError::Elsewhere(_) => {
                ServerError::TransactionCoordinatorNotFound
            }
            other => errors::code(other),
        };
        (i32::from(code), error.to_string())
    });
    described.unzip()
}

/// The transaction that a request names.
macro_rules! txn_of {
    ($request:ident) => {
        TxnId {
            coordinator: $request.txnid_most_bits(),
            number: $request.txnid_least_bits(),
        }
    };
}

/// Builds one of the replies that name a transaction. The Java client reads the id even from a failure.
macro_rules! reply {
    ($type:ident, $request_id:expr, $id:expr, $outcome:expr) => {{
        let (error, message) = failure(&$outcome);
        proto::$type {
            request_id: $request_id,
            txnid_most_bits: Some($id.coordinator),
            txnid_least_bits: Some($id.number),
            error,
            message,
        }
    }};
}

impl Connection {
    pub(super) fn connect_coordinator(&mut self, request: proto::CommandTcClientConnectRequest) {
        let request_id = request.request_id;
        self.coordinate(request_id, |broker, _| async move {
            let (error, message) = failure(&broker.check_coordinator(request.tc_id).await);
            proto::CommandTcClientConnectResponse {
                request_id,
                error,
                message,
            }
        });
    }

    pub(super) fn new_txn(&mut self, request: proto::CommandNewTxn) {
        self.coordinate(request.request_id, |broker, caller| async move {
            let (coordinator, timeout_ms) = (request.tc_id(), request.txn_ttl_millis());
            let begun = broker
                .begin_transaction(&caller, coordinator, timeout_ms)
                .await;
            let id = begun.clone().unwrap_or(TxnId {
                coordinator,
                number: 0,
            });
            reply!(CommandNewTxnResponse, request.request_id, id, begun)
        });
    }

    pub(super) fn add_partitions(&mut self, request: proto::CommandAddPartitionToTxn) {
        let (request_id, id) = (request.request_id, txn_of!(request));
        let topics = BTreeSet::from_iter(request.partitions.into_iter().map(|topic| (topic, None)));
        self.coordinate(request_id, |broker, caller| async move {
            let added = broker.add_to_transaction(&caller, id, topics).await;
            reply!(CommandAddPartitionToTxnResponse, request_id, id, added)
        });
    }

    pub(super) fn add_subscriptions(&mut self, request: proto::CommandAddSubscriptionToTxn) {
        let (request_id, id) = (request.request_id, txn_of!(request));
        let subscriptions = request.subscription.into_iter();
        let subscriptions = subscriptions
            .map(|it| (it.topic, Some(it.subscription)))
            .collect();
        self.coordinate(request_id, |broker, caller| async move {
            let added = broker.add_to_transaction(&caller, id, subscriptions).await;
            reply!(CommandAddSubscriptionToTxnResponse, request_id, id, added)
        });
    }

    pub(super) fn end_txn(&mut self, request: proto::CommandEndTxn) {
        let (request_id, id) = (request.request_id, txn_of!(request));
        let connection = self.client_info(String::new(), Vec::new()).address;
        self.coordinate(request_id, |broker, caller| async move {
            // prost would read a missing or unknown action as a commit.
            let ended = match request.txn_action.map(TxnAction::try_from) {
                Some(Ok(action)) => {
                    let commit = action == TxnAction::Commit;
                    broker
                        .end_transaction(&caller, id, commit, connection)
                        .await
                }
                _ => Err(BrokerError::Invalid(
                    "txn_action must be COMMIT or ABORT".into(),
                )),
            };
            reply!(CommandEndTxnResponse, request_id, id, ended)
        });
    }

    fn coordinate<F>(&mut self, request_id: u64, work: impl FnOnce(Broker, Caller) -> F)
    where
        F: Future<Output: WireCommand + Send + 'static> + Send + 'static,
    {
        if let Err(disabled) = self.broker.check_transactions_enabled() {
            return self.peer.answer(request_id, Err(disabled));
        }
        let work = work(self.broker.clone(), self.caller.clone());
        self.after(work, |connection, reply| connection.peer.send(&reply));
    }
}
