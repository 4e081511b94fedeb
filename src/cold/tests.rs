use std::{fs, path::Path};

use super::{format::*, *};
use crate::fixtures::{fuzz::fuzz, seeded};

const COPY: CopyId = CopyId {
    uid: Uuid::from_u128(7),
    ledger: LedgerId(3),
};

async fn folder(path: &Path) -> (Cold, Arc<Bucket>) {
    let place = Place {
        driver: Driver::Folder,
        bucket: path.to_str().unwrap().into(),
        region: String::new(),
        endpoint: String::new(),
    };
    let (cold, keys) = (Cold::new(&Arc::default()), Keys::default());
    let bucket = cold.bucket(&Target { place, keys }).await.unwrap();
    (cold, bucket)
}

/// Entry `n` is published at `n` ms. One is larger than any page.
async fn upload(bucket: &Arc<Bucket>, rng: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let size = |n| if n == 700 { 5 << 20 } else { rng.usize(..9000) };
    let sizes = Vec::from_iter((0..1500).map(size));
    let entries = Vec::from_iter(
        (0..)
            .zip(sizes)
            .map(|(n, size): (u64, _)| vec![n as u8; size]),
    );
    let mut upload = Upload::begin(bucket.clone(), COPY, 12 << 20).await.unwrap();
    for (n, entry) in (0..).zip(&entries) {
        upload.push(entry, n).await.unwrap();
    }
    upload.finish(b"metadata").await.unwrap();
    entries
}

#[tokio::test]
async fn any_range_reads_back_with_the_guide_or_without() {
    let (mut rng, path) = (seeded(1), tempfile::tempdir().unwrap());
    let entries = upload(&folder(path.path()).await.1, &mut rng).await;
    for _ in ["with", "without"] {
        let (cold, bucket) = folder(path.path()).await;
        for from in [1499, 650, 0, rng.i64(0..1500)] {
            let mut next = from;
            while next < 1500 {
                let last = 1499.min(next + rng.i64(0..300));
                let read = cold.read((&bucket, COPY), next..=last, 1 << 20, 1499).await;
                for entry in read.unwrap() {
                    assert!(next <= last && entry == entries[next as usize], "{next}");
                    next += 1;
                }
            }
        }
        let _ = fs::remove_file(path.path().join(format!("{COPY}-geminga-index")));
    }
}

#[tokio::test]
async fn blocks_are_skipped_by_time_and_damage_is_named() {
    let path = tempfile::tempdir().unwrap();
    let (cold, bucket) = folder(path.path()).await;
    upload(&bucket, &mut seeded(2)).await;
    let runs = cold
        .entries_within((&bucket, COPY), &(200..=210))
        .await
        .unwrap();
    assert!(
        matches!(&runs[..], [run] if run.start <= 200 && run.end > 210 && run.end - run.start < 200)
    );

    let data = path.path().join(COPY.to_string());
    let mut bytes = fs::read(&data).unwrap();
    bytes[500] ^= 1;
    fs::write(&data, bytes).unwrap();
    let error = cold.read((&bucket, COPY), 0..=9, 1, 9).await.unwrap_err();
    assert!(error.0.contains(&format!("{COPY} is damaged")), "{error}");
    cold.read((&bucket, COPY), 900..=909, 1, 909).await.unwrap();

    bucket.delete(COPY).await.unwrap();
    bucket.delete(COPY).await.unwrap();
    assert_eq!(fs::read_dir(path.path()).unwrap().count(), 0);
}

#[test]
fn fuzz_indexes() {
    let block = |n: u64| Block {
        first: n as i64 * 10,
        offset: n * 1000,
        facts: Some((7, n..=n + 1)),
    };
    let index = Index {
        blocks: (0..3).map(block).collect(),
        data_bytes: 2500,
    };
    assert_eq!(
        Index::decode_guide(&index.encode_guide()).as_ref(),
        Some(&index)
    );
    fuzz(2000, [index.encode(b"m"), index.encode_guide()], |bytes| {
        let found = Index::decode(bytes).or_else(|| Index::decode_guide(bytes));
        found.is_some_and(|it| !it.bytes_of(it.block_of(15)..it.blocks.len()).is_empty())
    });
}
