//! What lies between a bookie's opening and its first entry.

use std::path::Path;

use super::NodeError;
use crate::{
    bookie::{Bookie, LocalBookie},
    config::Config,
    ledger::{Cookie, Registry},
};

/// Records the folder in metadata, so that another one, or an empty one, is later known to lack
/// entries. `cookie` is what metadata had before.
pub async fn admit(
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
