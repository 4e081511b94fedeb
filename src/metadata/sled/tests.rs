//! What the sled store adds to the contract: restarts, crashes, damage and disk space.

use std::{cell::RefCell, collections::BTreeMap, fs, io::Write, rc::Rc};

use tempfile::{TempDir, tempdir};

use super::*;

fn open(dir: &Path) -> Owner {
    // A process that another test is starting holds the last owner's lock until it execs.
    if let Ok(lock) = fs::File::open(dir.join("commits")) {
        lock.lock().and_then(|()| lock.unlock()).unwrap();
    }
    Owner::open(dir).unwrap()
}

fn tree(owner: &mut Owner) -> &mut Tree {
    owner.tree.as_mut().unwrap()
}

fn copy(dir: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for file in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if file.path().is_file() && file.file_name() != "reserve" {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
    }
    copy
}

fn open_error(dir: &Path) -> String {
    let error = SledStore::open(dir).err().unwrap().to_string();
    assert!(error.contains(dir.to_str().unwrap()) && !error.contains('\n'));
    error
}

#[tokio::test]
async fn close_releases_the_folder_and_everything_is_kept() {
    let root = tempdir().unwrap();
    let dir = root.path().join("new/metadata");
    for round in 0..3 {
        let store = SledStore::open(&dir).unwrap();
        assert!(open_error(&dir).contains("another process"));
        assert_eq!(store.next_number("/n").await, Ok(round));
        let version = store.put("/a/b", "x".into(), Expect::Any).await;
        assert_eq!(version, Ok(Version(round as i64)));
        store.close().await;
        assert!(store.get("/a/b").await.is_err());
    }
}

#[test]
fn a_file_in_place_of_the_folder_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    open_error(file.path());
}

#[test]
fn another_format_is_refused() {
    let dir = tempdir().unwrap();
    let mut owner = open(dir.path());
    tree(&mut owner).disk.insert(b"format", b"2").unwrap();
    tree(&mut owner).disk.commit().unwrap();
    drop(owner);
    assert!(open_error(dir.path()).contains("format \"2\""));
}

#[tokio::test]
async fn damage_is_not_taken_for_the_end_of_the_log() {
    let dir = tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    for (path, data) in [("/a", "the first value"), ("/b", "the second value")] {
        store.put(path, data.into(), Expect::Any).await.unwrap();
    }
    store.close().await;
    let mut log = fs::read(dir.path().join("db")).unwrap();
    let at = log.windows(5).position(|text| text == b"first").unwrap();
    log[at] ^= 1;
    fs::write(dir.path().join("db"), log).unwrap();
    for _ in 0..2 {
        assert!(open_error(dir.path()).contains("damaged"));
    }
}

#[tokio::test]
async fn a_failed_write_is_never_read_and_the_store_goes_on() {
    let dir = tempdir().unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    store.put("/a", "old".into(), Expect::Any).await.unwrap();
    let (release, gate) = std::sync::mpsc::channel();
    // The write reaches sled but its commit fails, with a read in the same batch.
    let (_, put, get, ()) = tokio::join!(
        biased;
        store.run("put", move |tree| {
            gate.recv().unwrap();
            tree.disk.fail_after = Some(1);
            Ok(())
        }),
        store.put("/a", "new".into(), Expect::Any),
        store.get("/a"),
        async { release.send(()).unwrap() },
    );
    assert!(matches!(put, Err(MetadataError::Unavailable(_))));
    let settled = store.get("/a").await.unwrap().unwrap();
    assert!(get.is_err() || get == Ok(Some(settled.clone())));
    let expect = Expect::Version(settled.version);
    store.put("/a", "newer".into(), expect).await.unwrap();
    store.close().await;
}

#[test]
fn a_write_cut_short_at_any_key_is_whole_or_absent() {
    let (path, old, new) = ("/a/b/c", vec![1; 5000], vec![2; 4500]);
    for (before, after) in [
        (None, Some(&new)),
        (Some(&old), Some(&new)),
        (Some(&old), None),
    ] {
        let write = |tree: &mut Tree, data: Option<&Vec<u8>>| match data {
            Some(data) => tree.put(path, data, Expect::Any).map(drop),
            None => tree.delete(path, Expect::Any),
        };
        for keys in 0.. {
            let dir = tempdir().unwrap();
            let mut owner = open(dir.path());
            if before.is_some() {
                write(tree(&mut owner), before).unwrap();
            }
            tree(&mut owner).disk.fail_after = Some(keys);
            let finished = write(tree(&mut owner), after).is_ok();
            drop(owner);

            let mut owner = open(dir.path());
            let tree = tree(&mut owner);
            let found = tree.get(path).unwrap().map(|node| node.data.to_vec());
            assert!(found.as_ref() == after || (!finished && found.as_ref() == before));
            let mut stored = 0;
            tree.disk.scan(b"N", 99, |_, _| stored += 1).unwrap();
            tree.disk.scan(b"V", 99, |_, _| stored += 1).unwrap();
            assert_eq!(stored, if found.is_some() { 6 } else { 0 }, "{keys} keys");
            if finished {
                break;
            }
        }
    }
}

/// Before syncs, builds a log in which any unsynced page may be old or new, and opens it.
#[test]
fn commits_survive_power_loss() {
    const PAGE: usize = 4096;
    let mut rng = crate::fixtures::seeded(1);
    let dir = tempdir().unwrap();
    let mut owner = open(dir.path());
    // For each path: the committed value, then those written since.
    let allowed = Rc::new(RefCell::new(BTreeMap::<String, Vec<Option<Bytes>>>::new()));
    let losses = Rc::new(RefCell::new(0));

    let (source, model, count) = (dir.path().to_owned(), allowed.clone(), losses.clone());
    let mut durable = fs::read(source.join("db")).unwrap();
    let (mut chance, mut counts) = (rng.fork(), Vec::new());
    tree(&mut owner).disk.before_sync = Box::new(move || {
        let crashed = copy(&source);
        let cached = fs::read(crashed.path().join("db")).unwrap();
        let mut torn = cached.clone();
        durable.resize(cached.len(), 0);
        let (run, mut lost) = (1 << chance.u32(0..8), false);
        for (n, (page, old)) in torn.chunks_mut(PAGE).zip(durable.chunks(PAGE)).enumerate() {
            lost = if n % run == 0 { chance.bool() } else { lost };
            if lost {
                page.copy_from_slice(old);
            }
        }
        durable = cached;
        fs::write(crashed.path().join("db"), torn).unwrap();
        // The count of commits is never synced, so any of its bytes may be from any earlier time.
        let count_file = crashed.path().join("commits");
        counts.push(fs::read(&count_file).unwrap());
        let [mut stale, other] = [(); 2].map(|()| chance.choice(&counts).unwrap().clone());
        stale.truncate(chance.usize(..32));
        stale.extend(other.iter().skip(stale.len()));
        fs::write(count_file, stale).unwrap();
        let mut survivor = open(crashed.path());
        for (path, values) in model.borrow().iter() {
            let found = tree(&mut survivor).get(path).unwrap();
            assert!(values.contains(&found.map(|node| node.data)), "{path}");
        }
        *count.borrow_mut() += 1;
    });

    for round in 0..12 {
        // Some groups span enough segments for sled to reuse one before the commit.
        for _ in 0..if round % 4 == 3 {
            700
        } else {
            rng.usize(1..30)
        } {
            let path = format!("/p{}/c{}", rng.u8(..4), rng.u8(..10));
            let size = [20, 1500, 6000][rng.usize(..3)];
            let data = (rng.u8(..8) > 0).then(|| Bytes::from(vec![rng.u8(..); size]));
            let mut model = allowed.borrow_mut();
            let values = model.entry(path.clone()).or_insert(vec![None]);
            let exists = values.last().unwrap().is_some();
            values.push(data.clone());
            drop(model);
            match data {
                Some(data) => drop(tree(&mut owner).put(&path, &data, Expect::Any).unwrap()),
                None => assert_eq!(tree(&mut owner).delete(&path, Expect::Any).is_ok(), exists),
            }
        }
        tree(&mut owner).disk.commit().unwrap();
        for values in allowed.borrow_mut().values_mut() {
            values.drain(..values.len() - 1);
        }
    }
    assert!(*losses.borrow() > 12);
}

#[test]
fn churn_leaves_a_small_log_and_no_blobs() {
    let dir = tempdir().unwrap();
    let mut owner = open(dir.path());
    let tree = tree(&mut owner);
    let name = |n: usize| format!("/{n:04000}");
    for n in 0..4000 {
        tree.put(&name(n), &[7; 4000], Expect::Absent).unwrap();
        if n >= 60 {
            tree.delete(&name(n - 60), Expect::Any).unwrap();
        }
        if n % 50 == 0 {
            tree.disk.commit().unwrap();
            assert_eq!(fs::read_dir(dir.path().join("blobs")).unwrap().count(), 0);
        }
    }
    // Over 60 MB went in, and 500 kB is live.
    let length = fs::metadata(dir.path().join("db")).unwrap().len();
    println!("the log has {length} bytes");
    assert!(length < 16 << 20);
}

#[tokio::test]
async fn a_full_disk_refuses_writes_only_until_there_is_space() {
    let Some(volume) = crate::fixtures::small_volume(32) else {
        return;
    };
    let dir = tempfile::tempdir_in(volume).unwrap();
    let store = SledStore::open(dir.path()).unwrap();
    let mut filler = tempfile::tempfile_in(dir.path()).unwrap();
    let mut fill = || assert!((0..1 << 16).any(|_| filler.write_all(&[1; 4096]).is_err()));
    fill();

    // The reserve carries a steady churn, and growth for a while.
    for n in 0..20_000 {
        let path = format!("/churn/{}", n % 20);
        let put = store.put(&path, vec![1; 300].into(), Expect::Any);
        put.await.unwrap();
    }
    let mut made = 0;
    let error = loop {
        let path = format!("/grow/{made}");
        match store.put(&path, vec![1; 300].into(), Expect::Absent).await {
            Ok(_) => made += 1,
            Err(error) => break error,
        }
    };
    assert!(made > 100, "{made} nodes");
    assert!(error.to_string().contains("No space"), "{error}");
    store.delete("/grow/0", Expect::Any).await.unwrap();

    store.close().await;
    fill();
    let store = SledStore::open(dir.path()).unwrap();
    assert_eq!(store.children("/grow").await.unwrap().len(), made - 1);
    let large = Bytes::from(vec![1; 1 << 20]);
    assert!(store.put("/l", large.clone(), Expect::Any).await.is_err());

    // Without asking for room first, sled itself runs out of space.
    let overrun = store.run("put", |tree| {
        (0..100_000u32).try_for_each(|n| tree.disk.insert(&n.to_be_bytes(), &[1; 4000]))
    });
    assert!(overrun.await.unwrap_err().to_string().contains("No space"));
    drop(filler);
    store.put("/l", large, Expect::Absent).await.unwrap();
    assert_eq!(store.children("/grow").await.unwrap().len(), made - 1);
    store.close().await;
}
