//! Bytes and paths that BookKeeper must be able to read, and the registry.

use std::path::Path;

use super::*;
use crate::{
    ledger::{
        catalog,
        entry::{self, EntryCodec},
        metadata::LedgerMetadata,
    },
    metadata::Expect,
    names::BookieId,
};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The digests were worked out apart from this code, with zlib, OpenSSL and a bitwise CRC32C.
#[test]
fn entries_have_known_digests() {
    let header = "000000000000002a00000000000000070000000000000005000000000000006d";
    for (digest, expected) in [
        (DigestType::Crc32, "00000000a65b26f8"),
        (DigestType::Mac, "c6864afe34d435711716f1997bdf9ff4b42c45ff"),
        (DigestType::Crc32c, "f5df1825"),
        (DigestType::Dummy, ""),
    ] {
        let codec = EntryCodec::new(LedgerId(42), digest, b"");
        let batch = codec.encode(extent(6, 100), EntryId(5), &[[b"1234", b"56789"]]);
        let (id, entry) = batch.entries(|_| true).remove(0);
        assert_eq!(hex(&entry), format!("{header}{expected}313233343536373839"));
        assert_eq!(codec.check(id, &entry).unwrap().extent, extent(7, 109));
        assert!(codec.check(id.next(), &entry).is_err());
        for at in (0..entry.len()).filter(|_| digest != DigestType::Dummy) {
            let mut flipped = entry.to_vec();
            flipped[at] ^= 0x10;
            assert!(codec.check(id, &flipped).is_err());
            assert!(codec.check(id, &entry[..at]).is_err());
        }
    }
    let key = hex(&entry::master_key(b"").0);
    assert_eq!(key, "850bf1071c5e3d8c24235676f8816ae0cbe2f14f");
}

#[tokio::test]
async fn ledger_metadata_is_in_format_3() {
    let cluster = FakeCluster::new(1);
    let mut writer = cluster.client().create(spec(1, 1, 1)).await.unwrap();
    writer.append(&[[b"ab", b"c"]]);
    writer.flush().await.unwrap();
    writer.close().await.unwrap();
    let node = cluster.metadata.get("/ledgers/00/0000/L0000").await;
    let data = node.unwrap().unwrap().data;
    let body = data
        .strip_prefix(b"BookieMetadataFormatVersion\t3\n")
        .unwrap();
    assert_eq!(usize::from(body[0]), body.len() - 1);
    let fields = b"\x08\x01\x10\x01\x18\x03\x20\x00\x28\x03\x32\x0c\x0a\x08bookie-0\x10\x00\
                   \x38\x03\x42\x00\x48\x01\x50";
    assert_eq!(hex(&body[1..=fields.len()]), hex(fields));

    for at in 0..data.len() {
        assert!(LedgerMetadata::decode(&data[..at]).is_err());
    }
}

#[tokio::test]
async fn contradictory_metadata_is_refused_by_path() {
    let cluster = FakeCluster::new(2);
    let id = cluster.client().create(spec(2, 2, 2)).await.unwrap().id();
    let good = stored(&cluster, id).await;
    let flaws: [fn(&mut LedgerMetadata); 5] = [
        |m| m.quorum.ack = 0,
        |m| m.quorum.ensemble = 3,
        |m| m.segments.clear(),
        |m| m.segments[0].first = EntryId(1),
        |m| m.state = State::Closed(extent(-2, 0)),
    ];
    for flaw in flaws {
        let mut bad = good.clone();
        flaw(&mut bad);
        let path = catalog::path(id);
        let put = cluster.metadata.put(&path, bad.encode(), Expect::Any);
        put.await.unwrap();
        let error = cluster.client().recover(id).await.err().unwrap();
        assert!(matches!(error, LedgerError::Invalid(text) if text.contains(&path)));
    }
}

#[tokio::test]
async fn short_and_long_ids_are_listed_in_order() {
    let cluster = FakeCluster::new(1);
    for path in [
        "/ledgers/000/0000/0021/4748/L3647",
        "/ledgers/21/4748/L3646",
        "/ledgers/00/0000/L0042",
        "/ledgers/00/0000/L43",
        "/ledgers/cookies/L0001",
    ] {
        let put = cluster.metadata.put(path, Bytes::new(), Expect::Absent);
        put.await.unwrap();
    }
    let listed = cluster.client().list().await.unwrap();
    assert_eq!(listed, [42, 2_147_483_646, 2_147_483_647].map(LedgerId));
}

#[tokio::test]
async fn registry_keeps_one_instance_id_and_cookies() {
    let cluster = FakeCluster::new(1);
    let registry = Registry::new(cluster.metadata.clone());
    assert_eq!(registry.instance_id().await, Ok(None));
    cluster.metadata.lose_next_reply("INSTANCEID");
    let instance = registry.ensure_instance_id().await.unwrap();
    assert_eq!(registry.ensure_instance_id().await.unwrap(), instance);

    let bookie = BookieId("b1".into());
    assert_eq!(registry.bookies().await.unwrap(), []);
    let dir = Path::new("/d\"");
    registry.register(&bookie, dir, 7).await.unwrap();
    assert_eq!(registry.bookies().await.unwrap(), [bookie]);
    let cookie = cluster.metadata.get("/ledgers/cookies/b1").await.unwrap();
    let expected = format!(
        "5\nbookieHost: \"b1\"\njournalDir: \"/d\\\"\"\nledgerDirs: \"1\\t/d\\\"\"\n\
         instanceId: \"{instance}\"\n# geminga 1 folder 7\n"
    );
    assert_eq!(cookie.unwrap().data, expected);
    assert!(
        registry
            .register(&BookieId("a/b".into()), dir, 7)
            .await
            .is_err()
    );

    let before = cluster.client().create(spec(1, 1, 1)).await.unwrap().id();
    let bound = registry.ledger_bound().await.unwrap();
    let after = cluster.client().create(spec(1, 1, 1)).await.unwrap().id();
    assert!(before < bound && bound < after);

    let flat = "2\nFlatLedgerManagerFactory:1".into();
    let put = cluster.metadata.put("/ledgers/LAYOUT", flat, Expect::Any);
    put.await.unwrap();
    assert!(registry.ensure_instance_id().await.is_err());
}

#[tokio::test]
async fn census_lists_only_what_is_certainly_deleted() {
    let cluster = FakeCluster::new(1);
    let (client, registry) = (cluster.client(), Registry::new(cluster.metadata.clone()));
    let bookie = cluster.bookies[0].id();
    let census = registry.census(bookie, &registry.ensure_instance_id().await.unwrap());
    let gone = client.create(spec(1, 1, 1)).await.unwrap().id();
    let kept = client.create(spec(1, 1, 1)).await.unwrap().id();
    client.delete(gone).await.unwrap();
    assert_eq!(census.deleted_among(vec![gone, kept]).await, [gone]);

    cluster.metadata.fail_next_read("L0001");
    assert_eq!(census.deleted_among(vec![gone, kept]).await, []);
    assert_eq!(
        registry
            .census(bookie, "other")
            .deleted_among(vec![gone])
            .await,
        []
    );
    let deleted = cluster.metadata.delete("/ledgers/INSTANCEID", Expect::Any);
    deleted.await.unwrap();
    assert_eq!(census.deleted_among(vec![gone]).await, []);
}
