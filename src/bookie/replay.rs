//! Opening a folder, by the recovery table in `docs/formats/bookie.md`.
//!
//! There is one way to start. Whatever the journal held is synced and sealed, and new commits go to
//! a new segment, so the bytes beyond a cut are never looked at again.

use std::{ops::RangeInclusive, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    BookieOptions,
    cache::{ReadCache, WriteCache},
    catalog::{Catalog, Extent},
    folder::{Cause, FileError, FileKind, Folder, SegmentId, tolerate},
    format::Salt,
    index,
    journal::Journal,
    keeper::Keeper,
    manifest::{COPIES, IDENTITY, Identity, Manifest, ManifestWriter, Owner},
    meters::Meters,
    scan::{Audit, Found, rebuild, scan},
    space::{Gauge, Sizes},
    store::{Signal, Store},
};
use crate::disk::Access;

const DEFAULT_WRITE_CACHE_MB: u32 = 16;
const DEFAULT_READ_CACHE_MB: u32 = 32;

pub struct Parts {
    pub store: Arc<Store>,
    pub journal: Arc<Mutex<Journal>>,
    pub keeper: Keeper,
}

pub fn open(options: &BookieOptions<'_>, now: Instant) -> Result<Parts, FileError> {
    let folder = Folder {
        disk: options.disk.clone(),
        path: options.folder.clone(),
    };
    folder.create()?;
    let names = folder.list()?;
    let files: Vec<_> = names.iter().filter_map(|n| FileKind::parse(n)).collect();
    let manifest = Manifest::read(&*folder.disk, &folder.path)?;
    let on_file = match Owner::read(&*folder.disk, &folder.path) {
        Err(error) if error.cause == Cause::Damaged && manifest.is_some() => None,
        on_file => on_file?,
    };
    let lacks_identity = on_file.is_none();
    let on_file = match on_file {
        None if manifest.is_none() => Owner::piece_together(&*folder.disk, &folder.path)?,
        on_file => on_file,
    };
    let is_new = on_file.is_none() && manifest.is_none();
    let in_manifest = manifest.as_ref().map(|(manifest, _)| &manifest.owner);
    let owner = choose_owner(options, &folder, [on_file.as_ref(), in_manifest], &files)?;
    let store = Arc::new(new_store(options, &folder, owner.salt)?);
    let all_so_far = i64::MIN..=options.next_ledger_id.0.saturating_sub(1);

    let mut next_segment = SegmentId(files.iter().map(|(id, _)| id.0 + 1).max().unwrap_or(1));
    let mut newest = (0, 0);
    let mut audit = Audit::new(&store, 0, all_so_far.clone());
    let mut catalog = Catalog::default();
    if let Some((manifest, copy)) = manifest {
        newest = (manifest.generation, copy);
        next_segment = next_segment.max(manifest.next_segment);
        catalog.first_open_commit = manifest.first_open_commit;
        (catalog.limbo, catalog.deleted) = (manifest.limbo, manifest.deleted);
        for (id, extent) in manifest.segments {
            catalog.add_segment(id, extent, now);
        }
    } else if on_file.is_some() {
        audit.lose(COPIES[0], "both copies of the manifest are lost");
        for (id, kind) in files.iter().filter(|(_, kind)| *kind != FileKind::Index) {
            catalog.add_segment(*id, Extent::open(*kind), now);
            adopt(&store, *id, *kind, &mut catalog, now)?;
        }
    } else if options.known_to_metadata {
        audit.lose(
            IDENTITY,
            "the bookie has run before, but its folder is empty",
        );
    }
    if !is_new
        && options
            .folder_token
            .is_some_and(|it| it != owner.salt.token())
    {
        audit.lose(
            IDENTITY,
            "the bookie has run on another folder since this one",
        );
    }
    catalog.unsaved = true;
    for ledgers in audit.doubted {
        catalog.doubt(ledgers);
    }
    *store.catalog.lock() = catalog;

    load_sealed(&store, &files, now)?;
    replay_open(&store, all_so_far, now)?;
    let writer = ManifestWriter::open(&folder, owner.clone(), newest)?;
    let mut keeper = Keeper::new(store.clone(), options.config, writer, next_segment, now);
    keeper.adopt_files(&files, now)?;
    // After the manifest, so that an identity without a manifest always means a loss.
    if lacks_identity {
        owner.write(&folder)?;
    }
    let active = keeper.prepare_segment(store.gauge.measure(now)?, now)?;
    let journal = Arc::new(Mutex::new(Journal::new(store.clone(), active)));
    Ok(Parts {
        store,
        journal,
        keeper,
    })
}

fn choose_owner(
    options: &BookieOptions<'_>,
    folder: &Folder,
    recorded: [Option<&Owner>; 2],
    files: &[(SegmentId, FileKind)],
) -> Result<Owner, FileError> {
    let refuse = |problem: &str| Err(folder.error(IDENTITY, Cause::Other, problem));
    let owner = match recorded {
        [Some(one), Some(other)] if one != other => {
            return refuse("belongs to another folder than the manifest beside it");
        }
        [Some(owner), _] | [_, Some(owner)] => owner.clone(),
        _ if !files.is_empty() => {
            return refuse("lost along with the manifest; restore them, or empty the folder");
        }
        _ => Owner {
            identity: Identity {
                id: options.id.clone(),
                instance_id: options.instance_id.clone(),
            },
            salt: Salt(uuid::Uuid::new_v4().as_u64_pair().1),
        },
    };
    let Identity { id, instance_id } = &owner.identity;
    if *instance_id != options.instance_id {
        return refuse(&format!(
            "this data belongs to metadata instance {instance_id:?}, not {:?}; \
             restore that metadata, or move the folder away",
            options.instance_id
        ));
    }
    if *id != options.id {
        let (found, wanted) = (&id.0, &options.id.0);
        return refuse(&format!(
            "this is the data of bookie {found:?}, not {wanted:?}"
        ));
    }
    Ok(owner)
}

fn new_store(options: &BookieOptions<'_>, folder: &Folder, salt: Salt) -> Result<Store, FileError> {
    let config = options.config;
    let sizes = Sizes::new(config, folder.space()?.total());
    let share = |megabytes: u32| ((megabytes as usize) << 20) / options.bookies_in_process.max(1);
    let write_cache = config
        .bookie
        .write_cache_mb
        .unwrap_or(DEFAULT_WRITE_CACHE_MB);
    let read_cache = config.bookie.read_cache_mb.unwrap_or(DEFAULT_READ_CACHE_MB);
    Ok(Store {
        id: options.id.clone(),
        harm: Default::default(),
        folder: folder.clone(),
        salt,
        sizes,
        gauge: Gauge::new(folder.clone(), config, sizes),
        catalog: Mutex::default(),
        spare: Mutex::new(None),
        write_cache: Mutex::new(WriteCache::new(share(write_cache))),
        read_cache: Mutex::new(ReadCache::new(share(read_cache))),
        chores: Signal::default(),
        meters: Meters::new(&options.id, &folder.path),
    })
}

/// Without a manifest, works out a segment's extent from its file.
fn adopt(
    store: &Store,
    id: SegmentId,
    kind: FileKind,
    catalog: &mut Catalog,
    now: Instant,
) -> Result<(), FileError> {
    let file = store.folder.open(&kind.name(id), Access::Write)?;
    file.sync()?;
    for found in scan(store, id, &file, file.size()?)?.commits {
        catalog.record(id, found.place.offset, &found.commit, now);
    }
    catalog.seal(id);
    Ok(())
}

fn load_sealed(
    store: &Store,
    files: &[(SegmentId, FileKind)],
    now: Instant,
) -> Result<(), FileError> {
    let mut unindexed = Vec::new();
    let mut catalog = store.catalog.lock();
    let segments = catalog.segments.iter();
    let unread = segments.filter(|(_, held)| held.extent.sealed && held.ledgers.is_empty());
    let unread: Vec<_> = unread.map(|(id, held)| (*id, held.extent.kind)).collect();
    let present: rustc_hash::FxHashSet<_> = files.iter().collect();
    for (id, kind) in unread {
        match index::load(&store.folder, store.salt, id, &mut catalog) {
            Ok(()) if !present.contains(&(id, kind)) => {
                let problem = "the file is missing; reads of its entries will fail";
                store.report_damage(&store.folder.error(&kind.name(id), Cause::Missing, problem));
            }
            Ok(()) => {}
            Err(error) if error.cause == Cause::Other => return Err(error),
            Err(error) => {
                tracing::info!("{error}; rebuilding the index");
                unindexed.push(id);
            }
        }
    }
    drop(catalog);
    let mut unindexed = unindexed.into_iter();
    unindexed.try_for_each(|id| rebuild(store, id, now))
}

/// What the last commit found turns out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// Confirmed, or written in full and so harmless. Any damage in it is reported.
    Keep,
    /// Its write did not fit, and the commit was made again in the next segment.
    Superseded,
    /// Never confirmed: the power failed while it was being written.
    Torn,
}

fn verdict(found: &Found, follower: Option<&Found>) -> Verdict {
    let repeated = follower.map(|follower| follower.commit.number == found.commit.number);
    match (found.may_be_torn, repeated) {
        (_, Some(true)) => Verdict::Superseded,
        (_, Some(false)) | (false, None) => Verdict::Keep,
        (true, None) => Verdict::Torn,
    }
}

/// Reads the open segments as one run of numbered commits, and seals them.
fn replay_open(store: &Store, at_risk: RangeInclusive<i64>, now: Instant) -> Result<(), FileError> {
    let mut catalog = store.catalog.lock();
    let segments = catalog.segments.iter();
    let open = segments.filter(|(_, held)| !held.extent.sealed);
    let open: Vec<SegmentId> = open.map(|(id, _)| *id).collect();
    let mut audit = Audit::new(store, catalog.first_open_commit, at_risk);
    let (mut commits, mut unreadable) = (Vec::new(), None);
    for id in &open {
        let name = FileKind::Journal.name(*id);
        let Some(file) = tolerate(Cause::Missing, store.folder.open(&name, Access::Write))? else {
            audit.lose(&name, "the file is missing");
            continue;
        };
        let scanned = scan(store, *id, &file, file.size()?)?;
        commits.extend(scanned.commits);
        if let Some(hidden) = &scanned.hidden {
            audit.lose_last(&name, hidden);
        }
        unreadable = scanned.unreadable.map(|at| (*id, at)).or(unreadable);
        // Only a segment's last commit can be unsynced. After a failed fsync it may read back and
        // yet not count as dirty, so syncing alone would not do.
        if let Some(last) = commits.last().filter(|last| last.place.segment == *id)
            && !last.may_be_torn
        {
            let bytes = file.read(last.place.offset, last.commit.size())?;
            tolerate(Cause::Full, file.write(last.place.offset, &bytes))?;
        }
        file.sync()?;
    }

    let mut kept_to = (SegmentId(0), 0);
    for (at, found) in commits.iter().enumerate() {
        let (id, offset) = (found.place.segment, found.place.offset);
        let name = FileKind::Journal.name(id);
        // A commit that is lost before the first of a segment was in the segment before.
        let earlier = open.iter().rfind(|other| offset == 0 && **other < id);
        audit.reach(&FileKind::Journal.name(*earlier.unwrap_or(&id)), found);
        match verdict(found, commits.get(at + 1)) {
            Verdict::Keep => {
                audit.accept(&name, found);
                catalog.record(id, offset, &found.commit, now);
                kept_to = (id, offset + found.commit.size() as u64);
            }
            Verdict::Superseded => {}
            Verdict::Torn => tracing::warn!(
                "{}: dropped a half-written commit at byte {offset}",
                store.folder.path.join(name).display()
            ),
        }
    }
    if let Some((id, offset)) = unreadable.filter(|at| *at >= kept_to) {
        let problem = format!("cannot read byte {offset}, where confirmed commits may be");
        audit.lose(&FileKind::Journal.name(id), &problem);
    }
    for id in open {
        catalog.seal(id);
    }
    catalog.first_open_commit = audit.expected;
    for ledgers in audit.doubted {
        catalog.doubt(ledgers);
    }
    Ok(())
}
