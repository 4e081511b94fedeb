use super::*;

fn reads(cluster: &FakeCluster) -> usize {
    cluster.bookies.iter().map(|b| b.read_count()).sum()
}

#[tokio::test]
async fn a_range_is_read_from_the_fewest_bookies() {
    for (wanted, requests) in [(spec(3, 3, 2), 1), (spec(3, 2, 2), 2), (spec(3, 1, 1), 3)] {
        let (cluster, mut writer) = start(3, wanted).await;
        write(&mut writer, 0..300).await;
        assert_reads(&writer.reader(), 300, usize::MAX).await;
        assert_eq!(reads(&cluster), requests);
    }
}

#[tokio::test]
async fn every_digest_reads_back_within_any_budget() {
    use DigestType::*;
    for digest in [Crc32, Mac, Crc32c, Dummy] {
        let (cluster, mut writer) = start(
            3,
            LedgerSpec {
                digest,
                ..spec(3, 2, 2)
            },
        )
        .await;
        write(&mut writer, 0..50).await;
        let id = writer.id();
        writer.close().await.unwrap();
        let reader = cluster.client().open(id).await.unwrap();
        for budget in [0, 100, 500] {
            assert_reads(&reader, 50, budget).await;
        }
        let some = reader.read(EntryId(0), EntryId(49), 500).await.unwrap();
        assert!((6..=500 / 32).contains(&some.len()), "{}", some.len());
        let rest = reader.read(EntryId(48), EntryId(i64::MAX), 500).await;
        assert_eq!(rest.unwrap().len(), 2);
        for outside in [-1, 50, i64::MAX].map(EntryId) {
            assert!(reader.read(outside, outside, 1).await.is_err());
        }
    }
}

#[tokio::test]
async fn one_read_falls_over_to_other_replicas() {
    let faults: [fn(&FakeBookie, LedgerId); 3] = [
        |bookie, _| bookie.wipe(),
        |bookie, _| bookie.set_state(BookieState::Stopped),
        |bookie, id| (10..100).for_each(|n| _ = bookie.corrupt(id, EntryId(n))),
    ];
    for (fault, victim) in faults.into_iter().flat_map(|f| [(f, 0), (f, 1), (f, 2)]) {
        let (cluster, mut writer) = start(3, spec(3, 2, 2)).await;
        write(&mut writer, 0..100).await;
        fault(&cluster.bookies[victim], writer.id());
        let all = writer.reader().read(EntryId(0), EntryId(99), 1 << 20).await;
        assert_eq!(all.unwrap(), Vec::from_iter((0..100).map(payload)));
        assert!(reads(&cluster) <= 4);
    }
}

#[tokio::test]
async fn an_entry_without_a_good_copy_names_each_answer() {
    let (cluster, mut writer) = start(2, spec(2, 2, 2)).await;
    write(&mut writer, 0..5).await;
    cluster.bookies[0].damage(writer.id(), EntryId(3));
    cluster.bookies[1].corrupt(writer.id(), EntryId(3));
    let reader = writer.reader();
    let read = |first| reader.read(EntryId(first), EntryId(4), 1000);
    assert_eq!(read(0).await.unwrap().len(), 3);
    let error = read(3).await.unwrap_err().to_string();
    assert!(
        error.contains("bookie-0: stored data is damaged"),
        "{error}"
    );
    assert!(error.contains("bookie-1: the entry's digest"), "{error}");
    assert_eq!(read(4).await.unwrap(), [payload(4)]);
}
