use bytes::BytesMut;

use super::*;
use crate::{
    bookie::{
        format::{Commit, Place, Row, Salt},
        manifest::Owner,
    },
    disk::Fault,
};

fn assert_damaged(answer: Result<Entries, BookieError>, path: &Path) {
    let path = path.to_str().unwrap();
    let named = matches!(&answer, Err(BookieError::Damaged(why)) if why.contains(path));
    assert!(
        named,
        "{:?} for {path}",
        answer.map(|entries| entries.len())
    );
}

fn in_limbo(rig: &Rig, ledger: i64) -> bool {
    let miss = rig.read(ledger, 1 << 20, 1 << 20).unwrap_err();
    let add = rig.add_as(AddKind::Normal, ledger, Vec::new());
    match (miss, add) {
        (BookieError::Unknown, Err(BookieError::Fenced)) => true,
        (BookieError::Absent, Ok(())) => false,
        other => panic!("{other:?}"),
    }
}

fn flip_payload(rig: &Rig, ledger: i64, entry: i64) -> PathBuf {
    let (path, offset) = rig.locate(ledger, entry);
    rig.disk.flip_bit(&path, offset + 100);
    path
}

/// The entry must be the first of its commit.
fn flip_table(rig: &Rig, ledger: i64, entry: i64) {
    let (path, offset) = rig.locate(ledger, entry);
    rig.disk.flip_bit(&path, offset / 4096 * 4096 + 60);
}

#[test]
fn a_torn_tail_is_cut_and_puts_nothing_in_doubt() {
    let mut cuts = 0;
    for seed in 0..40 {
        let mut rig = Rig::on(&SimDisk::new(seed, VOLUME), "/bookie", Config::default());
        rig.add(1, 0..5, 1000).unwrap();
        rig.disk.cut_power_after(1);
        rig.add(1, 5..20, 1000).unwrap_err();
        rig.lose_power();
        let count = rig.read_last(1).unwrap() + 1;
        assert!(count == 5 || count == 20, "seed {seed}");
        cuts += i32::from(count == 5);
        assert!(!in_limbo(&rig, 1), "seed {seed}");
        rig.add(2, [0], 1000).unwrap();
        rig.lose_power();
        rig.assert_holds(1, count);
    }
    assert!((10..40).contains(&cuts));
}

#[test]
fn a_damaged_entry_is_reported_and_hurts_no_other() {
    let mut rig = Rig::new();
    rig.fill(&[1, 2], 20);
    let path = flip_payload(&rig, 1, 4);
    for _ in ["replayed", "indexed"] {
        rig.lose_power();
        assert_damaged(rig.read(1, 4, 19), &path);
        assert_eq!(rig.read(1, 0, 19), Ok(entries(1, 0..4, 1000)));
        assert_eq!(rig.read(1, 5, 19), Ok(entries(1, 5..20, 1000)));
        rig.assert_holds(2, 20);
        assert!(!in_limbo(&rig, 1));
        rig.settle();
    }
    rig.add(1, [4], 1000).unwrap();
    rig.assert_holds(1, 20);
}

#[test]
fn a_bad_last_commit_is_damage_after_a_shutdown_or_a_quiet_second() {
    for stop in [Rig::close, |rig: &mut Rig| rig.pass(1)] {
        let mut rig = Rig::new();
        rig.add(1, 0..3, 1000).unwrap();
        stop(&mut rig);
        let path = flip_payload(&rig, 1, 2);
        rig.lose_power();
        assert_damaged(rig.read(1, 2, 2), &path);
        assert!(matches!(rig.read_last(1), Err(BookieError::Damaged(_))));
    }
}

#[test]
fn no_flipped_bit_in_the_last_commit_passes_for_a_torn_write() {
    // The header, a row, the ledger before, and two records.
    for byte in 0..48 + 48 + 8 + 2 * (16 + 20) {
        let mut rig = Rig::new();
        rig.add(2, [0], 20).unwrap();
        rig.add(1, 0..2, 20).unwrap();
        let (path, offset) = rig.locate(1, 0);
        rig.disk.flip_bit(&path, offset / 4096 * 4096 + byte);
        for _ in ["replayed", "sealed"] {
            rig.lose_power();
            let answers = [0, 1].map(|entry| rig.read(1, entry, entry));
            assert!(answers.iter().any(Result::is_err), "byte {byte}");
            assert!(!answers.contains(&Err(BookieError::Absent)), "byte {byte}");
            assert!(!in_limbo(&rig, 2));
            rig.settle();
        }
    }
}

#[test]
fn a_lost_commit_puts_only_its_own_ledgers_in_limbo() {
    for next_segment in [false, true] {
        let mut rig = Rig::new();
        rig.add(1, [0], 1000).unwrap();
        rig.add(2, [0], 1000).unwrap();
        if next_segment {
            rig.parts.journal.lock().roll();
        }
        rig.add(3, [0], 1000).unwrap();
        flip_table(&rig, 2, 0);
        for _ in 0..2 {
            rig.lose_power();
            assert_eq!([1, 2, 3].map(|id| in_limbo(&rig, id)), [false, true, false]);
            assert_eq!(rig.read_last(2), Err(BookieError::Unknown));
            rig.assert_holds(3, 1);
            rig.settle();
        }
    }
}

#[test]
fn a_loss_of_unknown_extent_puts_every_earlier_ledger_in_limbo() {
    let mut rig = Rig::new();
    rig.fill(&[1, 2, 3, 4], 10);
    flip_table(&rig, 2, 0);
    flip_table(&rig, 3, 0);
    rig.lose_power();
    assert!(in_limbo(&rig, 1) && in_limbo(&rig, NEXT_LEDGER - 1));
    assert!(!in_limbo(&rig, NEXT_LEDGER));
    rig.assert_holds(4, 10);
}

#[test]
fn a_wiped_folder_puts_earlier_ledgers_in_limbo_for_good() {
    let mut rig = Rig::new();
    rig.add(1, [0], 1000).unwrap();
    rig.disk.remove_folder(&rig.folder);
    rig.open();
    rig.disk.power_loss();
    let later = |options: &mut BookieOptions| options.next_ledger_id = LedgerId(500);
    rig.try_open(later).unwrap();
    assert!(in_limbo(&rig, 1) && !in_limbo(&rig, NEXT_LEDGER));
    assert_eq!(
        rig.add_as(AddKind::Recovery, 1, entries(1, [0], 1000)),
        Ok(())
    );
    rig.assert_holds(1, 1);
}

#[test]
fn missing_segments_are_noticed() {
    let mut rig = Rig::new();
    rig.fill(&[1], 200);
    rig.fill(&[2], 400);
    let (sealed, _) = rig.locate(1, 0);
    rig.disk.remove(&sealed).unwrap();
    rig.open();
    rig.pass(1);
    assert_damaged(rig.read(1, 0, 0), &sealed);
    assert!(!in_limbo(&rig, 1));

    rig.disk.remove(&sealed.with_extension("index")).unwrap();
    rig.open();
    assert_eq!(rig.read(1, 0, 0), Err(BookieError::Unknown));
    assert!(!in_limbo(&rig, 2));

    rig.add(3, [0], 1000).unwrap();
    rig.disk.remove(&rig.locate(3, 0).0).unwrap();
    rig.open();
    assert!(in_limbo(&rig, 3));
    rig.assert_holds(2, 400);
}

#[test]
fn a_sealed_segment_that_was_cut_short_is_damage() {
    let mut rig = Rig::new();
    rig.fill(&[1], 50);
    rig.close();
    let (path, offset) = rig.locate(1, 35);
    let file = rig.disk.open(&path, Access::Write).unwrap();
    file.truncate(offset).unwrap();
    rig.open();
    assert_damaged(rig.read(1, 45, 45), &path);
    rig.disk.remove(&path.with_extension("index")).unwrap();
    rig.open();
    assert_damaged(rig.read(1, 35, 35), &path);
    assert_eq!(rig.read(1, 45, 45), Err(BookieError::Unknown));
}

/// With its indexes gone, so that a start reads every segment.
fn filled_without_indexes() -> Rig {
    let mut rig = Rig::new();
    rig.fill(&[1], 200);
    (rig.files(".index").iter()).for_each(|it| rig.disk.remove(it).unwrap());
    rig
}

#[test]
fn a_read_that_fails_now_and_then_loses_nothing() {
    for file in ["1.journal", "3.journal", "manifest.0", "identity"] {
        let mut rig = filled_without_indexes();
        (0..3).for_each(|_| rig.disk.inject(Fault::Read, file));
        rig.open();
        rig.disk.clear_faults();
        assert!(!in_limbo(&rig, 1), "{file}");
        rig.assert_holds(1, 200);
    }
}

#[test]
fn a_disk_that_is_out_of_reach_refuses_the_start_and_loses_nothing() {
    for kind in [".journal", "manifest"] {
        let mut rig = filled_without_indexes();
        let mut files = rig.files("");
        files.retain(|it| it.to_string_lossy().contains(kind));
        (files.iter()).for_each(|it| rig.disk.spoil(it, 0..u64::MAX));
        let refusal = rig.try_open(|_| {}).unwrap_err().to_string();
        assert!(refusal.contains(kind), "{refusal}");
        rig.disk.clear_faults();
        rig.open();
        assert!(!in_limbo(&rig, 1));
        rig.assert_holds(1, 200);
    }
}

#[test]
fn a_bad_sector_is_damage_and_is_not_taken_for_an_empty_tail() {
    let mut rig = Rig::new();
    rig.add(1, [0], 1000).unwrap();
    rig.add(1, [1], 1000).unwrap();
    let (path, offset) = rig.locate(1, 1);
    rig.disk.spoil(&path, offset..offset + 1);
    rig.open();
    assert!(in_limbo(&rig, 1));
    assert!(rig.read(1, 0, 0) == Ok(entries(1, [0], 1000)));
}

#[test]
fn an_index_that_goes_bad_while_running_is_rebuilt() {
    let mut rig = Rig::new();
    rig.fill(&[1], 200);
    let index = rig.files(".index").remove(0);
    rig.disk.flip_bit(&index, 100);
    assert_damaged(rig.read(1, 0, 0), &index);
    rig.settle();
    rig.assert_holds(1, 200);
}

#[test]
fn any_one_file_that_holds_no_entries_can_be_damaged_or_lost_without_harm() {
    for name in ["identity", "manifest.0", "manifest.1", "0000000001.index"] {
        let mut rig = Rig::new();
        rig.fence(2, KEY).unwrap();
        rig.fill(&[1], 200);
        let path = rig.folder.join(name);
        for offset in (0..39).map(Some).chain([None]) {
            match offset {
                Some(offset) => rig.disk.flip_bit(&path, offset),
                None => rig.disk.remove(&path).unwrap(),
            }
            rig.open();
            rig.settle();
            rig.assert_holds(1, 200);
            assert!(!in_limbo(&rig, 1));
            assert_eq!(rig.add(2, [0], 9), Err(BookieError::Fenced));
        }
    }
}

#[test]
fn without_a_manifest_entries_are_kept_and_ledgers_are_in_limbo() {
    let mut rig = Rig::new();
    rig.fill(&[1], 300);
    for copy in ["manifest.0", "manifest.1"] {
        rig.disk.remove(&rig.folder.join(copy)).unwrap();
    }
    for _ in 0..2 {
        rig.open();
        rig.assert_holds(1, 300);
        assert!(in_limbo(&rig, 1));
        rig.settle();
    }
}

#[test]
fn a_flipped_bit_in_the_identity_and_in_both_manifests_stops_no_start() {
    let names = ["identity", "manifest.0", "manifest.1"];
    for first in 0..37 {
        let mut rig = Rig::new();
        rig.fill(&[1], 30);
        for (offset, name) in (first..).zip(names) {
            rig.disk.flip_bit(&rig.folder.join(name), offset);
        }
        let found = Owner::find(&rig.disk, &rig.folder).unwrap().unwrap();
        rig.open();
        rig.assert_holds(1, 30);
        assert!(in_limbo(&rig, 1));
        assert_eq!(Owner::read(&rig.disk, &rig.folder).unwrap(), Some(found));
    }
}

#[test]
fn an_identity_is_not_guessed_from_two_damaged_manifests() {
    let mut rig = Rig::new();
    rig.fill(&[1], 30);
    let path = rig.folder.join("identity");
    let zeros = vec![0; rig.contents(&path).len()];
    let file = rig.disk.open(&path, Access::Write).unwrap();
    file.write_at(0, &zeros).unwrap();
    rig.disk.flip_bit(&rig.folder.join("manifest.0"), 12);
    rig.disk.flip_bit(&rig.folder.join("manifest.1"), 13);
    let error = rig.try_open(|_| {}).unwrap_err().to_string();
    assert!(error.contains("lost along with the manifest"), "{error}");
}

#[test]
fn compaction_carries_damage_along() {
    let mut rig = Rig::new();
    rig.add(1, 0..3, 1000).unwrap();
    rig.add(1, 3..6, 1000).unwrap();
    rig.fill(&[2], 200);
    let (path, offset) = rig.locate(1, 1);
    let length_field = offset - 10;
    rig.disk.flip_bit(&path, length_field);
    rig.delete(2);
    rig.pass(10);
    rig.lose_power();
    assert_damaged(rig.read(1, 1, 5), &rig.files(".entrylog")[0]);
    assert_eq!(rig.read(1, 3, 5), Ok(entries(1, 3..6, 1000)));
}

#[test]
fn what_a_recycled_file_held_never_replays() {
    let mut rig = Rig::new();
    rig.fill(&[1], 500);
    rig.delete(1);
    rig.settle();
    rig.fill(&[2], 150);
    let (path, _) = rig.locate(2, 149);
    assert!(rig.contents(&path).windows(3).any(|bytes| bytes == b"<1:"));
    rig.lose_power();
    rig.assert_holds(2, 150);
    let catalog = rig.parts.store.catalog.lock();
    let (_, replayed) = catalog
        .segments
        .iter()
        .rfind(|(_, held)| held.live_bytes > 0)
        .unwrap();
    assert_eq!(replayed.dead_bytes, 0);
    assert!(catalog.limbo.0.is_empty());
}

#[test]
fn a_payload_that_imitates_a_commit_never_replays() {
    // The last is the control: with the secret and the place both right, it would replay.
    for (wrong_salt, offset, replays) in [(1, 4096, false), (0, 8192, false), (0, 4096, true)] {
        let mut rig = Rig::new();
        let place = Place {
            salt: Salt(rig.parts.store.salt.0 ^ wrong_salt),
            segment: rig.parts.journal.lock().active(),
            offset,
        };
        let mut imitation = Commit::default();
        imitation.rows.push(Row::fence(LedgerId(7), KEY));
        let mut bytes = BytesMut::new();
        imitation.encode(place, &mut bytes, |_| {});
        let lead_in = payload(1, 0, 4096 - 48 - 48 - 16);
        let entry = (EntryId(0), [&lead_in[..], &bytes].concat().into());
        rig.add_as(AddKind::Normal, 1, vec![entry]).unwrap();
        flip_table(&rig, 1, 0);
        rig.lose_power();
        assert_eq!(rig.add(7, [0], 9).is_err(), replays);
    }
}
