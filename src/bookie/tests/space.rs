use super::*;
use crate::disk::Fault;

/// What a bookie that holds next to nothing takes on [`VOLUME`].
const EMPTY_BYTES: u64 = 450 << 10;

/// Returns how many entries of 1000 bytes the ledgers got before the bookie refused more.
fn fill_up(rig: &mut Rig, ledgers: &[i64]) -> i64 {
    for count in (0..).step_by(20) {
        let add = |id: &i64| request(*id, AddKind::Normal, entries(*id, count..count + 20, 1000));
        let batch: Vec<_> = ledgers.iter().map(add).map(Operation::Add).collect();
        if rig.commit(&batch).contains(&Err(BookieError::ReadOnly)) {
            return count;
        }
        rig.settle();
    }
    unreachable!()
}

fn take_all_space(disk: &SimDisk) {
    let free = disk.space(Path::new("/")).unwrap().free;
    let file = disk.open(Path::new("/other"), Access::Create).unwrap();
    file.allocate(free).unwrap();
}

#[test]
fn deleted_ledgers_give_their_space_back_without_being_copied() {
    let mut rig = Rig::new();
    rig.fill(&[1], 3000);
    assert!(rig.disk.used() > 3 << 20);
    rig.delete(1);
    rig.pass(2);
    assert!(rig.disk.used() < EMPTY_BYTES, "{}", rig.disk.used());
    assert!(rig.files(".entrylog").is_empty());
    assert_eq!(rig.read(1, 0, 0), Err(BookieError::Absent));
}

#[test]
fn the_active_segment_and_a_large_spare_give_their_space_back() {
    let mut rig = Rig::on(&SimDisk::new(1, 4 << 30), "/bookie", Config::default());
    let fresh = rig.disk.used();
    assert!(fresh < 5 << 19);
    rig.add(2, [0], 1000).unwrap();
    for entry in 0..40 {
        rig.add(1, [entry], 100_000).unwrap();
        rig.settle();
    }
    assert!(rig.disk.used() > 8 << 20);
    rig.delete(1);
    rig.pass(8);
    assert!(rig.disk.used() < fresh + (64 << 10), "{}", rig.disk.used());
    rig.assert_holds(2, 1);
}

#[test]
fn sparse_segments_are_rewritten_sooner_the_sparser_they_are() {
    for (ledgers, seconds) in [(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10][..], 7), (&[1, 2, 3], 62)] {
        let mut rig = Rig::new();
        rig.fill(ledgers, 500);
        ledgers[1..].iter().for_each(|ledger| rig.delete(*ledger));
        rig.pass(seconds - 4);
        assert!(rig.disk.used() > 1 << 20);
        rig.pass(4);
        assert!(
            rig.disk.used() < EMPTY_BYTES + 550_000,
            "{}",
            rig.disk.used()
        );
        rig.lose_power();
        rig.assert_holds(1, 500);
    }
}

#[test]
fn old_segments_are_sorted_by_ledger() {
    let mut rig = Rig::new();
    rig.fill(&[1, 2], 200);
    rig.pass(3500);
    assert!(rig.files(".entrylog").is_empty());
    rig.pass(101);
    assert!(rig.locate(1, 0) < rig.locate(1, 90) && rig.locate(1, 90) < rig.locate(2, 0));
    assert_eq!(rig.files(".entrylog"), [rig.locate(2, 0).0]);
    rig.assert_holds(1, 200);
    rig.assert_holds(2, 200);
}

#[test]
fn many_restarts_do_not_leave_many_files() {
    let mut rig = Rig::new();
    for entry in 0..50 {
        rig.add(1, [entry], 1000).unwrap();
        rig.close();
        rig.open();
        rig.pass(6);
    }
    assert!(rig.files(".index").len() < 20);
    rig.assert_holds(1, 50);
}

#[test]
fn a_full_disk_takes_what_frees_space_and_recovers_unaided() {
    let mut rig = Rig::new();
    let count = fill_up(&mut rig, &[1, 2]);
    assert!(count * 2000 > VOLUME as i64 * 3 / 4);
    rig.lose_power();
    rig.pass(2);
    fill_up(&mut rig, &[9]);
    assert_eq!(rig.state(), BookieState::ReadOnly);
    for entry in 0..1000 {
        rig.add_as(AddKind::Priority, 3, entries(3, [entry], 50))
            .unwrap();
        rig.settle();
    }
    assert_eq!(rig.fence(4, KEY), Ok(()));
    assert_eq!(
        rig.add_as(AddKind::Recovery, 4, entries(4, [0], 50)),
        Ok(())
    );
    rig.delete(2);
    rig.pass(2);
    assert_eq!(rig.state(), BookieState::Writable);
    assert!(rig.disk.used() < VOLUME * 6 / 10);
    assert_eq!(rig.add(5, [0], 1000), Ok(()));
    assert!(rig.read(1, 0, count - 1) == Ok(entries(1, 0..count, 1000)));
}

#[test]
fn priority_adds_leave_room_for_metadata() {
    let mut rig = Rig::new();
    fill_up(&mut rig, &[1]);
    let refused = (0..1000).find_map(|entry| {
        rig.settle();
        rig.add_as(AddKind::Priority, 2, entries(2, [entry], 30_000))
            .err()
    });
    assert_eq!(refused, Some(BookieError::ReadOnly));
    assert!(VOLUME - rig.disk.used() > VOLUME / 64);
}

#[test]
fn the_thresholds_set_the_state() {
    let config = Config::default().with(|it| {
        it.bookie.disk_usage_warn_threshold = 0.3;
        it.bookie.disk_usage_threshold = 0.5;
    });
    let mut rig = Rig::on(&SimDisk::new(1, VOLUME), "/bookie", config);
    let other = rig.disk.open(Path::new("/other"), Access::Create).unwrap();
    for (percent, state) in [
        (25, BookieState::Writable),
        (35, BookieState::NearlyFull),
        (55, BookieState::ReadOnly),
        (35, BookieState::NearlyFull),
        (0, BookieState::Writable),
    ] {
        other.truncate(VOLUME * percent / 100).unwrap();
        rig.pass(1);
        assert_eq!(rig.state(), state);
        assert_eq!(rig.add(1, [0], 9).is_ok(), state != BookieState::ReadOnly);
    }
}

#[test]
fn a_disk_that_another_program_filled_still_starts_acknowledges_and_deletes() {
    for stop in [Rig::close, |_: &mut Rig| {}] {
        let mut rig = Rig::new();
        rig.fill(&[1], 4000);
        rig.add(2, [0], 1000).unwrap();
        stop(&mut rig);
        take_all_space(&rig.disk);
        rig.open();
        rig.pass(2);
        assert_eq!(rig.add(2, [1], 1000), Err(BookieError::ReadOnly));
        assert_eq!(
            rig.add_as(AddKind::Priority, 2, entries(2, [1], 1000)),
            Ok(())
        );
        rig.assert_holds(1, 4000);
        rig.delete(1);
        rig.pass(2);
        assert_eq!(rig.add(2, [2], 1000), Ok(()));
        rig.lose_power();
        rig.assert_holds(2, 3);
    }
}

#[test]
fn a_write_that_does_not_fit_refuses_ordinary_adds_and_stops_nothing() {
    let mut rig = Rig::new();
    rig.disk.inject(Fault::Full, ".journal");
    let answers = rig.commit(&[
        Operation::Add(request(1, AddKind::Normal, entries(1, 0..50, 1000))),
        Operation::Add(request(2, AddKind::Priority, entries(2, [0], 1000))),
    ]);
    assert_eq!(answers, [Err(BookieError::ReadOnly), Ok(())]);
    assert_eq!(rig.state(), BookieState::ReadOnly);
    rig.pass(1);
    assert_eq!(rig.add(2, [1], 1000), Ok(()));
    rig.lose_power();
    assert_eq!(rig.read(1, 0, 0), Err(BookieError::Absent));
    rig.assert_holds(2, 2);
}

#[test]
fn three_bookies_share_a_small_volume() {
    let disk = SimDisk::new(1, VOLUME);
    let mut rigs = ["/0", "/1", "/2"].map(|folder| Rig::on(&disk, folder, Config::default()));
    for entry in 0.. {
        rigs.iter_mut().for_each(Rig::settle);
        let answers = rigs
            .each_ref()
            .map(|rig| rig.add(1 + entry % 2, [entry], 50_000));
        if answers.iter().all(Result::is_err) {
            break;
        }
    }
    assert!(disk.used() > VOLUME * 3 / 4);
    for rig in &mut rigs {
        assert_eq!(
            rig.add_as(AddKind::Priority, 3, entries(3, [0], 50)),
            Ok(())
        );
        rig.delete(1);
    }
    rigs.iter_mut().for_each(|rig| rig.pass(2));
    rigs.iter_mut().for_each(|rig| rig.pass(1));
    assert_eq!(rigs.each_ref().map(Rig::state), [BookieState::Writable; 3]);
}
