//! Writes, claims and counters. A write whose answer is lost is not repeated; a claim is.

use bytes::Bytes;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::{
    ZooKeeperStore,
    batch::{Action, Outcome, Write},
    is_container,
    link::Connection,
};
use crate::metadata::{
    Expect, MetadataError,
    rules::{check_delete, refuse, split},
};

async fn make_containers_above(client: &Client, real: &str) -> Result<(), Error> {
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let parents = real.match_indices('/').skip(1).map(|(end, _)| &real[..end]);
    // They are sent together, and ZooKeeper takes them in order.
    let sent = Vec::from_iter(parents.map(|parent| client.create(parent, &[], &options)));
    for created in sent {
        match created.await {
            // The parent was just removed as empty, so the caller will be back. One that may not
            // be made may well exist, and the caller's own write tells.
            Ok(_) | Err(Error::NodeExists | Error::NoNode) => {}
            Err(Error::NoAuth) if client.check_stat(split(real).0).await?.is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl ZooKeeperStore {
    pub(super) fn written(&self, path: &str, came_or_went: bool) {
        self.link.common.cache.lock().written(path, came_or_went);
    }

    fn check_size(&self, path: &str, write: &Write) -> Result<(), MetadataError> {
        let (size, limit) = (write.bytes(), self.max_request_bytes);
        if size > limit {
            let reason =
                format!("its write takes {size} bytes and metadataStoreMaxRequestBytes is {limit}");
            return Err(refuse(path, reason));
        }
        Ok(())
    }

    async fn send(&self, path: &str, action: Action) -> Result<Outcome, MetadataError> {
        let write = Write {
            path: self.real(path),
            action,
        };
        self.check_size(path, &write)?;
        self.batcher.write(write).await
    }

    pub(super) async fn write(
        &self,
        path: &str,
        data: Bytes,
        expect: Expect,
    ) -> Result<i32, MetadataError> {
        let conflict = || MetadataError::Conflict(path.into());
        let set = |version| Action::Set(data.clone(), version);
        let mut action = match expect {
            Expect::Any => set(None),
            Expect::Absent => Action::Create(data.clone()),
            Expect::Version(it) => set(Some(it.0.try_into().map_err(|_| conflict())?)),
        };
        loop {
            let is_create = matches!(action, Action::Create(_));
            action = match (self.send(path, action).await?, expect) {
                (Ok(version), _) => return Ok(version),
                (Err(Error::NoNode | Error::BadVersion), Expect::Version(_)) => {
                    return Err(conflict());
                }
                (Err(Error::NoNode), _) => {
                    if is_create {
                        let real = &self.real(path);
                        let attempt = |it: Connection| async move {
                            make_containers_above(&it.client, real).await
                        };
                        self.retried(path, attempt).await?;
                    }
                    Action::Create(data.clone())
                }
                (Err(Error::NodeExists), Expect::Any) => set(None),
                (Err(Error::NodeExists), _) if self.read(path).await?.is_none() => set(Some(0)),
                (Err(Error::NodeExists | Error::BadVersion), _) => return Err(conflict()),
                (Err(error), _) => return Err(self.failure(path, &error)),
            };
        }
    }

    pub(super) async fn remove(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        let version = match expect {
            Expect::Version(it) => Some(it.0.try_into().unwrap_or(i32::MAX)),
            _ => None,
        };
        // A later version cannot be a container's.
        if version.is_none_or(|it| it <= 0) {
            let current = self.read(path).await?.map(|it| it.node.version);
            check_delete(path, current, false, expect)?;
        }
        match self.send(path, Action::Delete(version)).await? {
            Ok(_) => Ok(()),
            Err(Error::NoNode) => Err(MetadataError::NotFound(path.into())),
            Err(Error::BadVersion) => Err(MetadataError::Conflict(path.into())),
            Err(Error::NotEmpty) => Err(MetadataError::NotEmpty(path.into())),
            Err(error) => Err(self.failure(path, &error)),
        }
    }

    pub(super) async fn remove_containers_above(
        &self,
        mut path: &str,
    ) -> Result<(), MetadataError> {
        let client = self.link.connection().await?.client;
        loop {
            path = split(path).0;
            if path.len() <= self.link.common.mount.shown_as.len() {
                return Ok(());
            }
            let stat = client.check_stat(&self.real(path)).await.ok().flatten();
            if !stat.is_some_and(|it| is_container(&it) && it.num_children == 0)
                || self.send(path, Action::Delete(Some(0))).await?.is_err()
            {
                return Ok(());
            }
        }
    }

    /// As BookKeeper draws ledger ids, so that its clients may share the counter.
    pub(super) async fn draw(&self, path: &str) -> Result<u64, MetadataError> {
        let prefix = &format!("{}/ID-", self.real(path));
        let attempt = |Connection { client, .. }| async move {
            let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
            loop {
                match client.create(prefix, &[], &options).await {
                    Ok((_, number)) => {
                        // Sent at once, and no one needs the answer.
                        drop(client.delete(&format!("{prefix}{number}"), None));
                        return Ok(number.into_i64());
                    }
                    Err(Error::NoNode) => make_containers_above(&client, prefix).await?,
                    Err(error) => return Err(error),
                }
            }
        };
        let number = self.retried(path, attempt).await?;
        (u64::try_from(number)
            .ok()
            .filter(|&it| it < i32::MAX as u64))
        .ok_or_else(|| refuse(path, "ZooKeeper's counters end at 2,147,483,646".into()))
    }

    pub(super) async fn hold(&self, path: &str, data: &Bytes) -> Result<u64, MetadataError> {
        let write = Write {
            path: self.real(path),
            action: Action::Create(data.clone()),
        };
        self.check_size(path, &write)?;
        let real = &write.path;
        let attempt = |Connection { client, epoch }| async move {
            let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
            loop {
                match client.create(real, data, &options).await {
                    Ok(_) => return Ok(Some(epoch)),
                    Err(Error::NoNode) => make_containers_above(&client, real).await?,
                    Err(Error::NodeExists) => match client.check_stat(real).await? {
                        Some(stat) if stat.ephemeral_owner == client.session_id().0 => {
                            match client.set_data(real, data, Some(stat.version)).await {
                                Err(Error::NoNode | Error::BadVersion) => {}
                                outcome => return outcome.map(|_| Some(epoch)),
                            }
                        }
                        Some(_) => return Ok(None),
                        None => {}
                    },
                    Err(error) => return Err(error),
                }
            }
        };
        (self.retried(path, attempt).await?).ok_or_else(|| MetadataError::Conflict(path.into()))
    }

    pub(super) async fn let_go(&self, path: &str) -> Result<(), MetadataError> {
        let real = &self.real(path);
        let attempt = |Connection { client, .. }| async move {
            let stat = client.check_stat(real).await?;
            if stat.is_none_or(|it| it.ephemeral_owner != client.session_id().0) {
                return Ok(());
            }
            match client.delete(real, None).await {
                Err(Error::NoNode) => Ok(()),
                outcome => outcome,
            }
        };
        self.retried(path, attempt).await
    }
}
