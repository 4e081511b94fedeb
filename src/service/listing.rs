//! Topic lists and watchers of them, for subscriptions by pattern.

use std::collections::HashMap;

use futures_util::future::{AbortHandle, abortable};

use super::{connection::Connection, permission::Right};
use crate::{
    broker::{Broker, BrokerError, TopicPattern, TopicWatch},
    names::{Domain, NamespaceName, TopicName},
    protocol::{
        crc32c,
        proto::{self, command_get_topics_of_namespace::Mode},
    },
};

pub(super) const SUPPORTS_WATCHERS: bool = true;
/// Each is one of the connection's jobs for as long as it lasts, so this is well below their limit.
const MAX_WATCHERS: usize = 256;

/// The topic list watchers of one connection, each with the means to end its present job.
#[derive(Default)]
pub(super) struct Watchers(HashMap<u64, (NamespaceName, AbortHandle)>);

impl Watchers {
    pub fn rights(&self) -> impl Iterator<Item = (u64, Right)> {
        (self.0.iter()).map(|(id, (namespace, _))| (*id, Right::Watch(namespace.clone())))
    }
}

impl Connection {
    pub(super) fn list_topics(&mut self, request: proto::CommandGetTopicsOfNamespace) {
        let request_id = request.request_id;
        let listing = list(self.broker.clone(), request);
        self.after(listing, move |connection, listed| match listed {
            Ok(response) => connection.peer.send(&response),
            Err(error) => connection.peer.answer(request_id, Err(error)),
        });
    }

    /// An id that is in use gets a new watcher in place of its old one, as a client that tries again
    /// expects. A client that is refused goes back to polling.
    pub(super) fn watch_topics(&mut self, request: proto::CommandWatchTopicList) {
        let (request_id, watcher_id) = (request.request_id, request.watcher_id);
        self.end_watcher(watcher_id);
        if self.watchers.0.len() >= MAX_WATCHERS {
            let reason = format!("a connection has at most {MAX_WATCHERS} topic list watchers");
            return (self.peer).answer(request_id, Err(BrokerError::NotAllowed(reason)));
        }
        let namespace = match NamespaceName::parse(&request.namespace) {
            Ok(namespace) => namespace,
            Err(error) => return self.peer.answer(request_id, Err(error.into())),
        };
        let (broker, watched) = (self.broker.clone(), namespace.clone());
        let start = async move {
            let pattern = TopicPattern::new(&request.topics_pattern, &broker.config())?;
            broker.watch_topics(watched, pattern).await
        };
        let (start, handle) = abortable(start);
        self.watchers.0.insert(watcher_id, (namespace, handle));
        self.after(start, move |connection, started| match started {
            Ok(Ok(watch)) => {
                let (topics, topics_hash) = spelled(watch.topics());
                let known = request.topics_hash.as_ref() == Some(&topics_hash);
                connection.peer.send(&proto::CommandWatchTopicListSuccess {
                    request_id,
                    watcher_id,
                    topic: if known { Vec::new() } else { topics },
                    topics_hash,
                });
                connection.follow(watcher_id, watch);
            }
            Ok(Err(error)) => {
                connection.end_watcher(watcher_id);
                connection.peer.answer(request_id, Err(error));
            }
            Err(_) => {
                let reason = "the watcher was closed before it had started".into();
                (connection.peer).answer(request_id, Err(BrokerError::Unavailable(reason)));
            }
        });
    }

    /// Sends the next change, and so on until the watcher is closed.
    fn follow(&mut self, watcher_id: u64, mut watch: TopicWatch) {
        let namespace = watch.namespace().clone();
        let (next, handle) = abortable(async move { (watch.changed().await, watch) });
        self.watchers.0.insert(watcher_id, (namespace, handle));
        self.after(next, move |connection, next| {
            if let Ok((change, watch)) = next {
                connection.peer.send(&proto::CommandWatchTopicUpdate {
                    watcher_id,
                    new_topics: sorted(&change.added),
                    deleted_topics: sorted(&change.removed),
                    topics_hash: spelled(watch.topics()).1,
                });
                connection.follow(watcher_id, watch);
            }
        });
    }

    pub(super) fn close_watcher(&mut self, request: proto::CommandWatchTopicListClose) {
        self.end_watcher(request.watcher_id);
        self.peer.answer(request.request_id, Ok(()));
    }

    fn end_watcher(&mut self, watcher_id: u64) {
        if let Some((_, job)) = self.watchers.0.remove(&watcher_id) {
            job.abort();
        }
    }
}

/// With a pattern that we cannot use, the list is whole and says so. The client then filters it.
async fn list(
    broker: Broker,
    request: proto::CommandGetTopicsOfNamespace,
) -> Result<proto::CommandGetTopicsOfNamespaceResponse, BrokerError> {
    let namespace = NamespaceName::parse(&request.namespace)?;
    let domains: &[Domain] = match request.mode() {
        Mode::Persistent => &[Domain::Persistent],
        Mode::NonPersistent => &[Domain::NonPersistent],
        Mode::All => &Domain::ALL,
    };
    let pattern = request
        .topics_pattern
        .as_deref()
        .filter(|it| !it.is_empty());
    let pattern = pattern.and_then(|it| TopicPattern::new(it, &broker.config()).ok());
    // A pattern subscription may be made before its namespace is.
    let mut topics = match broker.topics_in(&namespace, domains).await {
        Err(BrokerError::NotFound(_)) => Vec::new(),
        topics => topics?,
    };
    topics.retain(|name| !name.is_system() && pattern.as_ref().is_none_or(|it| it.matches(name)));
    let (topics, hash) = spelled(&topics);
    let changed = request.topics_hash.as_ref() != Some(&hash);
    Ok(proto::CommandGetTopicsOfNamespaceResponse {
        request_id: request.request_id,
        topics: if changed { topics } else { Vec::new() },
        filtered: Some(pattern.is_some()),
        topics_hash: Some(hash),
        changed: Some(changed),
    })
}

fn sorted<'a>(topics: impl IntoIterator<Item = &'a TopicName>) -> Vec<String> {
    let mut names = Vec::from_iter(topics.into_iter().map(TopicName::to_string));
    names.sort_unstable();
    names
}

/// The full names, and Pulsar's hash of them.
fn spelled<'a>(topics: impl IntoIterator<Item = &'a TopicName>) -> (Vec<String>, String) {
    let names = sorted(topics);
    let hash = crc32c(names.join(",").as_bytes()).swap_bytes();
    (names, format!("{hash:08x}"))
}
