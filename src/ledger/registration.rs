//! How a bookie makes itself known to a cluster.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::metadata::proto::{BookieServiceInfoFormat, bookie_service_info_format::Endpoint};
use crate::{
    bookie::{BookieState, Presence},
    metadata::{Expect, MetadataError, SharedStore},
    names::BookieId,
};

pub const AVAILABLE: &str = "/ledgers/available";
pub const READ_ONLY: &str = "/ledgers/available/readonly";
const PROTOCOL: &str = "bookie-rpc";
const STATE: &str = "geminga.state";
const LEAVING: &str = "geminga.leaving";
const FOLDER: &str = "geminga.folder";
const STATES: [(&str, BookieState); 3] = [
    ("writable", BookieState::Writable),
    ("nearly-full", BookieState::NearlyFull),
    ("full", BookieState::ReadOnly),
];
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A bookie that cannot reach the store stops all the same.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// What a bookie's node says.
#[derive(Clone, PartialEq, Eq)]
pub struct Notice {
    pub presence: Presence,
    pub is_leaving: bool,
    pub folder_token: Option<u32>,
}

impl Notice {
    /// `state` is what the node's place says. An empty node means that the id is the address.
    pub(super) fn parse(id: &BookieId, data: &[u8], state: BookieState) -> Option<Self> {
        let info = BookieServiceInfoFormat::decode(data).ok()?;
        let (host, port) = match info.endpoints.iter().find(|it| it.protocol == PROTOCOL) {
            Some(it) => (&*it.host, it.port.try_into().ok()?),
            None => {
                id.0.rsplit_once(':')
                    .and_then(|(host, port)| Some((host, port.parse().ok()?)))?
            }
        };
        let told = STATES
            .iter()
            .find(|it| info.properties.get(STATE).is_some_and(|name| name == it.0));
        Some(Self {
            presence: Presence {
                host: host.into(),
                port,
                state: told.map_or(state, |it| it.1),
            },
            is_leaving: info.properties.contains_key(LEAVING),
            folder_token: info.properties.get(FOLDER).and_then(|it| it.parse().ok()),
        })
    }

    fn encode(&self) -> Bytes {
        let Presence { host, port, state } = self.presence.clone();
        let properties = [
            (
                STATE,
                STATES
                    .iter()
                    .find(|it| it.1 == state)
                    .map(|it| it.0.to_owned()),
            ),
            (LEAVING, self.is_leaving.then(|| "true".to_owned())),
            (FOLDER, self.folder_token.map(|it| it.to_string())),
        ];
        let info = BookieServiceInfoFormat {
            endpoints: vec![Endpoint {
                id: "bookie".into(),
                port: port.into(),
                host,
                protocol: PROTOCOL.into(),
            }],
            properties: properties
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?)))
                .collect(),
        };
        info.encode_to_vec().into()
    }
}

fn paths(id: &BookieId) -> [String; 2] {
    [AVAILABLE, READ_ONLY].map(|it| format!("{it}/{id}"))
}

/// Keeps a bookie's node under `available` true to its state.
pub struct Registration {
    store: Arc<dyn SharedStore>,
    id: BookieId,
    is_leaving: watch::Sender<bool>,
    shown_leaving: watch::Receiver<bool>,
    task: JoinHandle<()>,
}

impl Registration {
    /// Removes the node that this folder's last run left behind. Another folder's is given
    /// `patience` to expire, and is then a `Conflict`.
    pub async fn make_way(
        store: &dyn SharedStore,
        id: &BookieId,
        folder_token: Option<u32>,
        patience: Duration,
    ) -> Result<(), MetadataError> {
        let deadline = Instant::now() + patience;
        for path in paths(id) {
            while let Some(node) = store.get(&path).await? {
                let theirs = Notice::parse(id, &node.data, BookieState::Stopped)
                    .and_then(|it| it.folder_token);
                if folder_token.is_some() && theirs == folder_token {
                    let _ = store.delete(&path, Expect::Version(node.version)).await;
                } else if Instant::now() < deadline {
                    sleep(RETRY_PAUSE).await;
                } else {
                    return Err(MetadataError::Conflict(path));
                }
            }
        }
        Ok(())
    }

    /// Returns once the bookie is registered.
    pub async fn start(
        store: Arc<dyn SharedStore>,
        id: BookieId,
        (host, port): (String, u16),
        folder_token: u32,
        mut state: watch::Receiver<BookieState>,
    ) -> Result<Self, MetadataError> {
        let presence = Presence {
            host,
            port,
            state: *state.borrow_and_update(),
        };
        let mut notice = Notice {
            presence,
            is_leaving: false,
            folder_token: Some(folder_token),
        };
        let mut session = store.session();
        show(&*store, &id, &notice).await?;
        let ((is_leaving, mut asked), (shown, shown_leaving)) =
            (watch::channel(false), watch::channel(false));
        let (own_store, own_id) = (store.clone(), id.clone());
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = state.changed() => {}
                    Ok(()) = session.changed() => {}
                    changed = asked.changed() => if changed.is_err() { return },
                }
                loop {
                    (notice.presence.state, notice.is_leaving) = (*state.borrow(), *asked.borrow());
                    match show(&*own_store, &own_id, &notice).await {
                        Ok(()) => break,
                        Err(_) => sleep(RETRY_PAUSE).await,
                    }
                }
                shown.send_replace(notice.is_leaving);
            }
        });
        Ok(Self {
            store,
            id,
            is_leaving,
            shown_leaving,
            task,
        })
    }

    /// Asks clients to choose other bookies from now on.
    pub async fn leave(&self) {
        self.is_leaving.send_replace(true);
        let _ = timeout(FAREWELL_TIME, self.shown_leaving.clone().wait_for(|it| *it)).await;
    }

    pub async fn end(self) {
        self.task.abort();
        let _ = self.task.await;
        for path in paths(&self.id) {
            let _ = timeout(FAREWELL_TIME, self.store.release(&path)).await;
        }
    }
}

/// The new node is made before the old one goes, so that no one takes the bookie for lost.
async fn show(
    store: &dyn SharedStore,
    id: &BookieId,
    notice: &Notice,
) -> Result<(), MetadataError> {
    let [mut right, mut wrong] = paths(id);
    if notice.is_leaving || notice.presence.state == BookieState::ReadOnly {
        std::mem::swap(&mut right, &mut wrong);
    }
    match notice.presence.state {
        BookieState::Stopped => store.release(&right).await?,
        _ => drop(store.claim(&right, notice.encode()).await?),
    }
    store.release(&wrong).await
}
