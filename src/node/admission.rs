//! Opening a bookie, and what lies between that and its first entry.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::runtime::Handle;

use super::NodeError;
use crate::{
    bookie::{Bookie, BookieOptions, LocalBookie},
    config::Config,
    disk::Disk,
    host::unblock,
    ledger::{Cookie, Registry},
    names::BookieId,
};

pub async fn open(
    config: Arc<Config>,
    registry: &Registry,
    (disk, folder): (Arc<dyn Disk>, PathBuf),
    (id, instance_id): (BookieId, String),
    bookies_in_process: usize,
) -> Result<Arc<LocalBookie>, NodeError> {
    let (cookie, next_ledger_id) = (registry.cookie(&id).await?, registry.ledger_bound().await?);
    let census = registry.census(&id, &instance_id);
    let (own_config, own_folder) = (config.clone(), folder.clone());
    let opened = unblock(move || {
        LocalBookie::open(BookieOptions {
            disk,
            folder: own_folder,
            config: &own_config,
            census,
            runtime: Handle::current(),
            id,
            instance_id,
            known_to_metadata: cookie.is_some(),
            folder_token: cookie.and_then(|it| it.folder_token),
            next_ledger_id,
            bookies_in_process,
        })
    });
    let bookie = opened.await?.map_err(NodeError::Bookie)?;
    admit(&config, registry, &bookie, &folder, cookie).await?;
    Ok(bookie)
}

/// Records the folder in metadata, so that another one, or an empty one, is later known to lack
/// entries. `cookie` is what metadata had before.
async fn admit(
    config: &Config,
    registry: &Registry,
    bookie: &LocalBookie,
    folder: &Path,
    cookie: Option<Cookie>,
) -> Result<(), NodeError> {
    if let Some((below, highest)) = cookie
        .and_then(|it| it.imported_below)
        .zip(bookie.highest_ledger())
        && highest >= below
    {
        if !config.healing.accept_older_metadata {
            return Err(NodeError::OlderMetadata(folder.into()));
        }
        registry.skip_past(highest).await?;
    }
    let token = bookie.folder_token();
    if cookie
        != Some(Cookie {
            folder_token: Some(token),
            imported_below: None,
        })
    {
        registry.register(bookie.id(), folder, token).await?;
    }
    Ok(())
}
