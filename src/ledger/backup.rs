//! All metadata as lines of JSON, out of one store and into another. See `docs/formats/metadata.md`.

use std::io::{self, BufRead, Read, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{
    Registry,
    catalog::{self, COUNTER},
};
use crate::{
    metadata::{Expect, MetadataError, MetadataStore},
    names::LedgerId,
};

const FORMAT: u32 = 1;
/// Exists from an import's first write to its last.
const IMPORTING: &str = "/ledgers/underreplication/geminga/importing";
const COUNTERS: [&str; 2] = [COUNTER, "/counters/producer-name"];
/// What ends with a session, or is a counter.
const PASSING: [&str; 13] = [
    "/counters",
    "/geminga/locks",
    "/geminga/transient-topics",
    "/ledgers/available",
    "/ledgers/idgen",
    "/ledgers/idgen-long",
    "/ledgers/underreplication/auditorelection",
    "/ledgers/underreplication/geminga/auditor",
    IMPORTING,
    "/ledgers/underreplication/locks",
    "/loadbalance/brokers",
    "/loadbalance/leader",
    "/namespace",
];
const AT_ONCE: usize = 256;
/// The largest value in Base64, and the longest path.
const MAX_LINE_BYTES: u64 = 12 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Line {
    GemingaMetadata {
        format: u32,
    },
    Node {
        path: String,
        data: String,
    },
    Counter {
        path: String,
        next: u64,
    },
    /// With the number of nodes, so that a file which is cut short is noticed.
    End {
        nodes: u64,
    },
}

/// Pulsar's tree and BookKeeper's, which may be one store.
#[derive(Clone, Copy)]
pub struct Trees<'a> {
    pub main: &'a dyn MetadataStore,
    pub ledgers: &'a dyn MetadataStore,
}

pub async fn check_not_importing(ledgers: &dyn MetadataStore) -> Result<(), MetadataError> {
    let reason = || "an import of metadata has not finished; run it again".into();
    ledgers.get(IMPORTING).await?.map_or(Ok(()), |_| {
        Err(MetadataError::Refused {
            path: IMPORTING.into(),
            reason: reason(),
        })
    })
}

fn read_line(input: &mut impl BufRead, number: u64) -> Result<Line, BackupError> {
    let mut text = Vec::new();
    input.take(MAX_LINE_BYTES).read_until(b'\n', &mut text)?;
    serde_json::from_slice(&text).map_err(|why| {
        BackupError::Refused(format!("line {number} is not of a whole export: {why}"))
    })
}

impl<'a> Trees<'a> {
    fn of(self, path: &str) -> &'a dyn MetadataStore {
        let rest = path.strip_prefix(catalog::ROOT);
        if rest.is_some_and(|it| it.is_empty() || it.starts_with('/')) {
            self.ledgers
        } else {
            self.main
        }
    }

    /// Returns the number of nodes. What changes meanwhile may or may not be in it.
    pub async fn export(self, out: &mut impl Write) -> Result<u64, BackupError> {
        let mut write = |line: Line| {
            serde_json::to_writer(&mut *out, &line)
                .map_err(io::Error::from)
                .and_then(|()| out.write_all(b"\n"))
        };
        write(Line::GemingaMetadata { format: FORMAT })?;
        let tops = self
            .main
            .children("/")
            .await?
            .into_iter()
            .map(|it| format!("/{it}"));
        // Ledgers go last, so that every one which a log names is there.
        let mut paths = Vec::from_iter(
            [catalog::ROOT.to_owned()]
                .into_iter()
                .chain(tops.filter(|it| it != catalog::ROOT)),
        );
        let mut nodes = 0;
        while !paths.is_empty() {
            let next = paths.split_off(
                paths
                    .len()
                    .saturating_sub(AT_ONCE)
                    .max(usize::from(paths.len() > 1)),
            );
            let read = async |path: String| {
                let store = self.of(&path);
                tokio::try_join!(store.get(&path), store.children(&path))
                    .map(|(node, children)| (path, node, children))
            };
            for (path, node, children) in try_join_all(
                next.into_iter()
                    .filter(|it| !PASSING.contains(&&**it))
                    .map(read),
            )
            .await?
            {
                // Pulsar leaves a partition that was never used as an empty node.
                let is_unused_log = path.starts_with("/managed-ledgers/")
                    && path.rsplit('/').nth(1) == Some("persistent");
                paths.extend(children.iter().map(|it| format!("{path}/{it}")));
                if let Some(data) = node
                    .map(|it| it.data)
                    .or(is_unused_log.then(Default::default))
                {
                    write(Line::Node {
                        path,
                        data: STANDARD.encode(data),
                    })?;
                    nodes += 1;
                }
            }
        }
        for path in COUNTERS {
            write(Line::Counter {
                path: path.into(),
                next: self.of(path).next_number(path).await?,
            })?;
        }
        write(Line::End { nodes })?;
        Ok(nodes)
    }

    /// Into an empty store, or one that an earlier import has left unfinished. `open` is called
    /// twice, since the whole file is checked first.
    pub async fn import<R: BufRead>(
        self,
        registry: &Registry,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<u64, BackupError> {
        self.take(open()?, None).await?;
        let is_resumed = self.ledgers.get(IMPORTING).await?.is_some();
        if !is_resumed
            && (registry.instance_id().await?.is_some()
                || !self.main.children("/managed-ledgers").await?.is_empty())
        {
            return Err(BackupError::Refused(
                "the metadata store is in use; import into an empty one".into(),
            ));
        }
        self.ledgers
            .put(IMPORTING, FORMAT.to_string().into(), Expect::Any)
            .await?;
        let nodes = self.take(open()?, Some(registry)).await?;
        self.ledgers.delete(IMPORTING, Expect::Any).await?;
        Ok(nodes)
    }

    /// Writes only if it is given the registry.
    async fn take(
        self,
        mut input: impl BufRead,
        registry: Option<&Registry>,
    ) -> Result<u64, BackupError> {
        let refuse = |why: &str| Err(BackupError::Refused(why.into()));
        match read_line(&mut input, 1)? {
            Line::GemingaMetadata { format: FORMAT } => {}
            Line::GemingaMetadata { .. } => {
                return refuse("the export is in a later format than this release reads");
            }
            _ => return refuse("the file is no export of metadata"),
        }
        let (mut count, mut waiting) = (0, Vec::<(String, Vec<u8>)>::new());
        for number in 2.. {
            let line = read_line(&mut input, number)?;
            if waiting.len() == AT_ONCE || !matches!(line, Line::Node { .. }) {
                let put = async |(path, data): (String, Vec<u8>)| {
                    self.of(&path).put(&path, data.into(), Expect::Any).await
                };
                try_join_all(waiting.drain(..).filter(|_| registry.is_some()).map(put)).await?;
            }
            match (line, registry) {
                (Line::Node { path, data }, _) => {
                    let Ok(data) = STANDARD.decode(data) else {
                        return refuse(&format!("line {number} is not in Base64"));
                    };
                    waiting.push((path, data));
                    count += 1;
                }
                (Line::Counter { path, next }, Some(registry)) => {
                    raise(self.of(&path), &path, next).await?;
                    if path == COUNTER {
                        registry.note_import(LedgerId(next as i64)).await?;
                    }
                }
                (Line::Counter { .. }, None) => {}
                (Line::End { nodes }, _) if nodes == count => break,
                _ => return refuse("the export lacks some of its lines"),
            }
        }
        Ok(count)
    }
}

/// Uses up the numbers up to and including `last`. A counter cannot be set.
pub(super) async fn raise(
    store: &dyn MetadataStore,
    path: &str,
    last: u64,
) -> Result<(), MetadataError> {
    while let missing @ 1.. = last.saturating_sub(store.next_number(path).await?) {
        try_join_all((1..missing.min(4 * AT_ONCE as u64)).map(|_| store.next_number(path))).await?;
    }
    Ok(())
}
