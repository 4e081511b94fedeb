//! What every store must do. A new store joins by adding itself to `contract!`.

use bytes::Bytes;
use futures_util::future::join_all;

use super::{
    Expect, MemoryStore,
    MetadataError::{Conflict, NotEmpty, NotFound, Refused},
    MetadataStore, SledStore, Version,
    rules::{MAX_PART_BYTES, MAX_PATH_BYTES, MAX_VALUE_BYTES},
    zookeeper::ZooKeeperStore,
};
use crate::{
    config::{Config, ZooKeeperUrl},
    fixtures::java::ZooKeeper,
};

macro_rules! contract {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn in_memory() {
                super::$case(&super::MemoryStore::default()).await;
            }

            #[tokio::test]
            async fn in_sled() {
                let dir = tempfile::tempdir().unwrap();
                let store = super::SledStore::open(dir.path()).unwrap();
                super::$case(&store).await;
                store.close().await;
            }

            #[tokio::test]
            async fn in_zookeeper() {
                super::$case(&super::in_zookeeper().await).await;
            }
        }
    )*};
}

contract!(
    writes_are_conditional,
    children_are_direct_and_sorted,
    containers_vanish_with_their_last_child,
    a_node_has_both_value_and_children,
    one_of_many_racing_writers_wins,
    counters_never_repeat,
    bad_paths_are_refused,
    values_of_every_size_come_back,
);

async fn in_zookeeper() -> ZooKeeperStore {
    let url = ZooKeeperUrl::of(&ZooKeeper::shared().fresh_root());
    let config = Config::default().with(|it| it.metadata.max_request_bytes = 10 << 20);
    ZooKeeperStore::connect(&config, &url, "").await.unwrap()
}

async fn create(store: &dyn MetadataStore, path: &str) {
    store.put(path, "x".into(), Expect::Absent).await.unwrap();
}

async fn writes_are_conditional(store: &dyn MetadataStore) {
    let at = |version| Expect::Version(Version(version));
    let conflict = Conflict("/a".into());
    let put = |data: &'static str, expect| store.put("/a", data.into(), expect);
    assert_eq!(put("0", at(0)).await.unwrap_err(), conflict);
    assert_eq!(put("1", Expect::Absent).await, Ok(Version(0)));
    assert_eq!(put("2", Expect::Absent).await.unwrap_err(), conflict);
    assert_eq!(put("3", at(0)).await, Ok(Version(1)));
    assert_eq!(put("4", Expect::Any).await, Ok(Version(2)));
    assert_eq!(put("5", at(1)).await.unwrap_err(), conflict);
    let node = store.get("/a").await.unwrap().unwrap();
    assert_eq!((node.data, node.version), ("4".into(), Version(2)));

    assert_eq!(store.delete("/a", at(1)).await, Err(conflict));
    assert_eq!(store.delete("/a", at(2)).await, Ok(()));
    assert_eq!(store.delete("/a", at(2)).await, Err(NotFound("/a".into())));
    assert_eq!(put("6", Expect::Any).await, Ok(Version(0)));
}

async fn children_are_direct_and_sorted(store: &dyn MetadataStore) {
    for path in ["/p/b/deep/er", "/p/b-1", "/p/a", "/p/b/c", "/p-2/z", "/p/é"] {
        create(store, path).await;
    }
    assert_eq!(store.children("/p").await.unwrap(), ["a", "b", "b-1", "é"]);
    assert_eq!(store.children("/").await.unwrap(), ["p", "p-2"]);
    assert_eq!(store.children("/none").await, Ok(vec![]));
}

async fn containers_vanish_with_their_last_child(store: &dyn MetadataStore) {
    create(store, "/a/b/c").await;
    create(store, "/a/d").await;
    assert_eq!(store.get("/a/b").await, Ok(None));
    let deleted = store.delete("/a/b", Expect::Any).await;
    assert_eq!(deleted, Err(NotFound("/a/b".into())));
    store.delete("/a/b/c", Expect::Any).await.unwrap();
    assert_eq!(store.children("/a").await.unwrap(), ["d"]);
    store.delete("/a/d", Expect::Any).await.unwrap();
    assert_eq!(store.children("/").await, Ok(vec![]));
}

async fn a_node_has_both_value_and_children(store: &dyn MetadataStore) {
    create(store, "/topic/cursor").await;
    let created = store.put("/topic", Bytes::new(), Expect::Absent).await;
    let version = store.get("/topic").await.unwrap().unwrap().version;
    assert_eq!(created, Ok(version));
    let deleted = store.delete("/topic", Expect::Any).await;
    assert_eq!(deleted, Err(NotEmpty("/topic".into())));
    store.delete("/topic/cursor", Expect::Any).await.unwrap();
    assert_eq!(store.get("/topic").await.unwrap().unwrap().data, "");
}

async fn one_of_many_racing_writers_wins(store: &dyn MetadataStore) {
    let puts = (0..600).map(|n| store.put("/a", n.to_string().into(), Expect::Absent));
    let results = join_all(puts).await;
    let winners: Vec<_> = (0..600).filter(|&n| results[n].is_ok()).collect();
    assert_eq!(winners.len(), 1);
    let node = store.get("/a").await.unwrap().unwrap();
    assert_eq!(node.data, winners[0].to_string());
}

async fn counters_never_repeat(store: &dyn MetadataStore) {
    let drawn = join_all((0..50).map(|_| store.next_number("/n"))).await;
    let mut drawn: Vec<_> = drawn.into_iter().map(Result::unwrap).collect();
    drawn.sort();
    assert_eq!(drawn, Vec::from_iter(0..50));
    assert_eq!(store.next_number("/other").await, Ok(0));
}

async fn bad_paths_are_refused(store: &dyn MetadataStore) {
    let longest = format!("/{}", "x".repeat(MAX_PART_BYTES)).repeat(2);
    assert_eq!(longest.len(), MAX_PATH_BYTES);
    let (too_long, long_part) = (
        format!("/x{longest}"),
        format!("/{}", "x".repeat(MAX_PART_BYTES + 1)),
    );
    for path in [
        "", "a", "/a/", "//a", "/a/../b", "/.", "/a\n", &too_long, &long_part,
    ] {
        let errors = [
            store.get(path).await.err(),
            store.children(path).await.err(),
            store.put(path, Bytes::new(), Expect::Any).await.err(),
            store.delete(path, Expect::Any).await.err(),
            store.next_number(path).await.err(),
        ];
        let refused = errors.iter().all(|e| matches!(e, Some(Refused { .. })));
        assert!(refused, "{path:?}: {errors:?}");
    }
    create(store, &longest).await;
    assert_eq!(
        store.children("/").await.unwrap(),
        [&longest[1..=MAX_PART_BYTES]]
    );
}

async fn values_of_every_size_come_back(store: &dyn MetadataStore) {
    for size in [0, 2047, 2048, 2049, MAX_VALUE_BYTES, 5000, 1] {
        let data: Bytes = (0..size).map(|n| (n % 251) as u8).collect();
        store.put("/v", data.clone(), Expect::Any).await.unwrap();
        assert!(store.get("/v").await.unwrap().unwrap().data == data);
    }
    let too_large = vec![0; MAX_VALUE_BYTES + 1].into();
    let refused = store.put("/v", too_large, Expect::Any).await;
    assert!(matches!(refused, Err(Refused { .. })));
}
