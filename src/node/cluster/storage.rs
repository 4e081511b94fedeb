//! A cluster node's bookie: its folder, its port and its registration.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::oneshot, task::JoinHandle};

use crate::{
    bookie::{Bookie, Identity, Layout, LocalBookie, wire::Door},
    config::Config,
    disk::Disk,
    host::{self, unblock},
    ledger::{Registration, Registry},
    metadata::{MetadataError, SharedStore},
    names::BookieId,
    node::{MAX_BOOKIES, NodeError, admission},
};

const USUAL_PORT: u16 = 3181;
/// ZooKeeper ends a session up to a tick late.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);
const MAX_ID_BYTES: usize = 255;

pub struct Storage {
    pub bookie: Arc<LocalBookie>,
    pub address: SocketAddr,
    registration: Registration,
    door: JoinHandle<()>,
    close_door: oneshot::Sender<()>,
}

impl Storage {
    /// Replays, serves and registers. Puts a port that was asked for as 0 into `config`.
    pub async fn start(
        config: &mut Config,
        disk: Arc<dyn Disk>,
        data_dir: &Path,
        store: Arc<dyn SharedStore>,
    ) -> Result<Self, NodeError> {
        let (door, key) = (Door::load(config)?, "bookiePort");
        let address = SocketAddr::new(
            config.network.bind_address,
            config.bookie_wire.port.unwrap_or(USUAL_PORT),
        );
        let (socket, address) = host::listen(address).map_err(|cause| NodeError::Listen {
            key,
            address,
            cause,
        })?;
        if config.bookie_wire.port == Some(0) {
            config.settle_port(key, Some(address.port()), "a free port");
        }
        let advertised = (config.advertised_host().to_owned(), address.port());
        let bookie = open(config, disk, data_dir, &store, &advertised).await?;
        let (id, token) = (bookie.id().clone(), bookie.folder_token());
        let registration =
            Registration::start(store, id, advertised, token, bookie.state()).await?;
        let (close_door, closing) = oneshot::channel();
        let door = tokio::spawn(door.serve(socket, bookie.clone(), async {
            closing.await.unwrap_or_default()
        }));
        if config.security.authentication_enabled && !config.bookie_wire.requires_certificate {
            tracing::warn!(
                "whoever reaches the bookie's port can read every message; see tlsClientAuthentication"
            );
        }
        Ok(Self {
            bookie,
            address,
            registration,
            door,
            close_door,
        })
    }

    /// Takes no new ledgers from now on, so that writers move away while it still answers.
    pub async fn drain(&self) {
        self.registration.leave().await;
    }

    pub async fn close(self) {
        self.registration.end().await;
        drop(self.close_door);
        let _ = self.door.await;
        let _ = unblock(move || self.bookie.close()).await;
    }
}

async fn open(
    config: &Config,
    disk: Arc<dyn Disk>,
    data_dir: &Path,
    store: &Arc<dyn SharedStore>,
    advertised: &(String, u16),
) -> Result<Arc<LocalBookie>, NodeError> {
    let folder_of = |number: usize| data_dir.join("bookies").join(number.to_string());
    if let Some(further) = (1..MAX_BOOKIES).map(folder_of).find(|it| it.exists()) {
        return Err(NodeError::FurtherBookie(further));
    }
    let (folder, registry) = (folder_of(0), Registry::new(store.clone()));
    let layout = Layout::new(disk.clone(), &folder, config);
    let identity = layout.identity().map_err(NodeError::Bookie)?;
    let id = choose_id(config, &folder, identity.as_ref(), advertised)?;
    match (identity, registry.instance_id().await?) {
        (Some(_), None) => {
            return Err(NodeError::Setting(format!(
                "{} holds a bookie's data, but the metadata store is empty; check metadataStoreUrl, or \
             fill it with geminga metadata import",
                folder.display()
            )));
        }
        (
            Some(Identity {
                instance_id: theirs,
                ..
            }),
            Some(ours),
        ) if theirs != ours => {
            return Err(NodeError::OtherInstance {
                folder,
                theirs,
                ours,
            });
        }
        _ => {}
    }
    let instance_id = registry.lay_out_cluster().await?;
    let token = layout.token().map_err(NodeError::Bookie)?;
    match Registration::make_way(
        &**store,
        &id,
        token,
        config.session_timeout() + EXPIRY_MARGIN,
    )
    .await
    {
        Err(MetadataError::Conflict(_)) => return Err(NodeError::BookieIdTaken(id)),
        outcome => outcome?,
    }
    set_standalone_metadata_aside(data_dir)?;
    let config = Arc::new(config.clone());
    admission::open(config, &registry, (disk, folder), (id, instance_id), 1).await
}

fn choose_id(
    config: &Config,
    folder: &Path,
    found: Option<&Identity>,
    (host, port): &(String, u16),
) -> Result<BookieId, NodeError> {
    let asked = config.bookie_wire.id.as_deref();
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || ":-_.".contains(it);
    if asked.is_some_and(|it| {
        it == "readonly" || it.len() > MAX_ID_BYTES || !it.chars().all(is_allowed)
    }) {
        return Err(NodeError::Setting(format!(
            "bookieId takes up to {MAX_ID_BYTES} letters, digits and : - _ . and is not `readonly`"
        )));
    }
    match (
        found.map(|it| it.id.clone()),
        asked.map(|it| BookieId(it.into())),
    ) {
        (Some(found), Some(expected)) if found != expected => Err(NodeError::OtherBookie {
            folder: folder.into(),
            found,
            expected,
        }),
        (Some(id), _) | (_, Some(id)) => Ok(id),
        _ => Ok(BookieId(
            format!("{}:{port}", host.trim_matches(['[', ']'])).into(),
        )),
    }
}

/// Standalone, started on it by mistake, would delete every ledger that the cluster has made since.
fn set_standalone_metadata_aside(data_dir: &Path) -> Result<(), NodeError> {
    let path: PathBuf = data_dir.join("metadata");
    if path.exists() {
        let aside = data_dir.join("metadata-of-standalone");
        fs::rename(&path, &aside).map_err(|cause| NodeError::Folder { path, cause })?;
        tracing::info!(
            "standalone's metadata is no longer used, and is now {}",
            aside.display()
        );
    }
    Ok(())
}
