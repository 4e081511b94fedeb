use std::{net::Ipv4Addr, time::Duration};

use futures_util::future::join_all;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::*;
use crate::fixtures::java::ZooKeeper;

async fn open(address: &str) -> ZooKeeperStore {
    open_with(address, |_| {}).await
}

async fn open_with(address: &str, change: impl FnOnce(&mut Config)) -> ZooKeeperStore {
    let config = Config::default().with(change);
    ZooKeeperStore::connect(&config, &ZooKeeperUrl::of(address), "")
        .await
        .unwrap()
}

async fn put(store: &dyn MetadataStore, path: &str, text: &'static str) {
    store.put(path, text.into(), Expect::Any).await.unwrap();
}

async fn cached(store: &dyn MetadataStore, path: &str) -> Option<Bytes> {
    store.get_cached(path).await.unwrap().map(|it| it.data)
}

async fn hear(watch: &mut Watch, change: Change) {
    let heard = async { while watch.next().await != change {} };
    timeout(Duration::from_secs(60), heard)
        .await
        .expect("the change is reported");
}

/// A way to the shared server that can be cut. Returns the same root through it.
async fn relay(address: &str) -> (String, watch::Sender<bool>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (server, root) = address.split_once('/').unwrap();
    let through = format!("{}/{root}", listener.local_addr().unwrap());
    let (server, (switch, is_open)) = (server.to_owned(), watch::channel(true));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut is_open) =
                (TcpStream::connect(&server).await.unwrap(), is_open.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_open.wait_for(|it| !it) => {}
                    _ = copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (through, switch)
}

#[tokio::test]
async fn cached_reads_follow_other_writers() {
    let root = ZooKeeper::shared().fresh_root();
    let (own, other) = (open(&root).await, open(&root).await);
    assert_eq!(cached(&own, "/a/b/c/d").await, None);
    assert_eq!(own.children_cached("/a/b").await, Ok(vec![]));
    for text in ["1", "2", "3"] {
        put(&other, "/a/b/c/d", text).await;
        own.sync().await.unwrap();
        assert_eq!(cached(&own, "/a/b/c/d").await.unwrap(), text);
    }
    assert_eq!(own.children_cached("/a/b").await.unwrap(), ["c"]);
    let mut watch = own.watch("/a").await.unwrap();
    other.delete("/a/b/c/d", Expect::Any).await.unwrap();
    hear(&mut watch, Change::Node("/a/b/c".into())).await;
    assert_eq!(cached(&own, "/a/b/c/d").await, None);
    assert_eq!(own.children_cached("/a/b").await, Ok(vec![]));
}

#[tokio::test]
async fn a_claim_is_one_sessions_and_ends_with_it() {
    let root = ZooKeeper::shared().fresh_root();
    let (own, other) = (open(&root).await, open(&root).await);
    assert_eq!(own.claim("/a/b", "1".into()).await, Ok(0));
    assert_eq!(own.claim("/a/b", "2".into()).await, Ok(0));
    let refused = other.claim("/a/b", "3".into()).await;
    assert_eq!(refused, Err(MetadataError::Conflict("/a/b".into())));
    other.release("/a/b").await.unwrap();
    let claim = other.holder("/a/b").await.unwrap().unwrap();
    assert_eq!((claim.node.data, claim.is_own), ("2".into(), false));
    own.close().await;
    assert_eq!(other.claim("/a/b", Bytes::new()).await, Ok(0));
    assert!(other.holder("/a/b").await.unwrap().unwrap().is_own);
    other.release("/a/b").await.unwrap();
    assert_eq!(other.holder("/a/b").await, Ok(None));
}

#[tokio::test]
async fn a_restart_of_the_server_keeps_the_session_its_watches_and_the_cache() {
    let mut server = ZooKeeper::start();
    let root = server.fresh_root();
    let own = open_with(&root, |it| it.metadata.operation_timeout_seconds = 120).await;
    own.claim("/claim", "x".into()).await.unwrap();
    put(&own, "/a/b", "1").await;
    let mut watch = own.watch("/a").await.unwrap();
    assert_eq!(cached(&own, "/a/b").await.unwrap(), "1");
    server.kill();
    own.session().wait_for(|it| !it.is_connected).await.unwrap();
    assert_eq!(cached(&own, "/a/b").await.unwrap(), "1");
    let restart = tokio::task::spawn_blocking(move || {
        server.start_again();
        server
    });
    put(&own, "/waited", "x").await;
    let _server = restart.await.unwrap();
    hear(&mut watch, Change::Unknown).await;
    assert!(own.holder("/claim").await.unwrap().unwrap().is_own);
    put(&open(&root).await, "/a/b", "2").await;
    hear(&mut watch, Change::Node("/a/b".into())).await;
    assert_eq!(cached(&own, "/a/b").await.unwrap(), "2");
    assert_eq!(own.session().borrow().epoch, 0);
}

#[tokio::test]
async fn an_expired_session_is_followed_by_a_new_one() {
    let root = ZooKeeper::shared().fresh_root();
    let (through, switch) = relay(&root).await;
    let own = open_with(&through, |it| it.metadata.session_timeout_ms = 3000).await;
    let other = open(&root).await;
    let epoch = own.claim("/claim", "x".into()).await.unwrap();
    assert_eq!(cached(&own, "/a").await, None);
    let mut watch = other.watch("/claim").await.unwrap();
    switch.send_replace(false);
    put(&other, "/a", "missed").await;
    hear(&mut watch, Change::Node("/claim".into())).await;
    switch.send_replace(true);
    own.session()
        .wait_for(|it| it.epoch > epoch && it.is_connected)
        .await
        .unwrap();
    assert_eq!(cached(&own, "/a").await.unwrap(), "missed");
    assert!(own.claim("/claim", "x".into()).await.unwrap() > epoch);
}

#[tokio::test]
async fn writes_share_requests_and_a_listing_may_take_megabytes() {
    let store = open(&ZooKeeper::shared().fresh_root()).await;
    let names = Vec::from_iter((0..3000).map(|n| format!("{n:04000}")));
    let paths = Vec::from_iter(names.iter().map(|it| format!("/p/{it}")));
    put(&store, "/p", "x").await;
    join_all(paths.iter().map(|it| put(&store, it, "x"))).await;
    assert!(store.children("/p").await.unwrap() == names);
    let client = store.link.connection().await.unwrap().client;
    let stats = join_all(paths.iter().map(|it| client.check_stat(&store.real(it)))).await;
    let requests = std::collections::HashSet::<_>::from_iter(
        stats.into_iter().map(|it| it.unwrap().unwrap().czxid),
    );
    assert!(requests.len() < 600, "{}", requests.len());
}

#[tokio::test]
async fn a_write_that_the_server_would_hang_up_on_is_refused() {
    let store = open(&ZooKeeper::shared().fresh_root()).await;
    let error = store
        .put("/a", vec![0; 1 << 20].into(), Expect::Any)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("metadataStoreMaxRequestBytes"));
}

#[tokio::test]
async fn configuration_goes_to_its_own_store() {
    let roots = [(); 2].map(|()| ZooKeeper::shared().fresh_root());
    let [local, global] = roots.each_ref().map(|it| ZooKeeperUrl::of(it));
    let split = Split::connect(&Config::default(), &local, &global)
        .await
        .unwrap();
    let mut watch = split.watch("/admin").await.unwrap();
    for path in ["/admin/policies/t", "/admin/local-policies/t", "/schemas/t"] {
        put(&split, path, "x").await;
        hear(&mut watch, Change::Node(path.into())).await;
        watch = split.watch("/").await.unwrap();
    }
    let (local, global) = (open(&roots[0]).await, open(&roots[1]).await);
    assert_eq!(local.children("/admin").await.unwrap(), ["local-policies"]);
    assert_eq!(global.children("/").await.unwrap(), ["admin"]);
    assert_eq!(global.children("/admin").await.unwrap(), ["policies"]);
    assert_eq!(
        split.children("/admin").await.unwrap(),
        ["local-policies", "policies"]
    );
}
