//! Random work against a model, with the power failing at random points, start-up included.
//! `GEMINGA_TEST_SEED=n` runs the forty seeds from `n`.

use std::collections::BTreeMap;

use super::*;
use crate::disk::Fault;

#[derive(Default)]
struct Expected {
    /// Each entry that was sent, and whether it must be there.
    entries: BTreeMap<i64, bool>,
    fenced: bool,
    perhaps_fenced: bool,
}

fn size_of(ledger: i64, entry: i64) -> usize {
    [0, 30, 300, 1000, 1000, 4000, 20_000][(ledger * 31 + entry * 17) as usize % 7]
}

fn entry(ledger: i64, id: i64) -> (EntryId, Bytes) {
    (EntryId(id), payload(ledger, id, size_of(ledger, id)))
}

struct Run {
    rig: Rig,
    rng: fastrand::Rng,
    ledgers: BTreeMap<i64, Expected>,
    fenced_and_deleted: Vec<i64>,
    deleted: Vec<i64>,
    next_ledger: i64,
    compacted: bool,
}

impl Run {
    fn pick(&mut self) -> i64 {
        if self.ledgers.len() < 5 {
            self.next_ledger += 1;
            self.ledgers.insert(self.next_ledger, Expected::default());
        }
        *self.rng.choice(self.ledgers.keys()).unwrap()
    }

    fn operation(&mut self) -> Operation {
        let ledger = self.pick();
        if self.rng.u8(..25) == 0 {
            return Operation::Fence(LedgerId(ledger), KEY);
        }
        let next = self.ledgers[&ledger]
            .entries
            .keys()
            .last()
            .map_or(0, |id| id + 1);
        let (kind, first) = match self.rng.u8(..8) {
            0 => (AddKind::Recovery, self.rng.i64(0..=next)),
            1 => (AddKind::Priority, next),
            _ => (AddKind::Normal, next),
        };
        let ids = (first..first + self.rng.i64(1..12)).step_by(self.rng.usize(1..3));
        let entries = ids.map(|id| entry(ledger, id)).collect();
        Operation::Add(request(ledger, kind, entries))
    }

    fn write(&mut self) {
        let batch: Vec<_> = (0..self.rng.u8(1..4)).map(|_| self.operation()).collect();
        for (operation, answer) in batch.iter().zip(self.rig.commit(&batch)) {
            match operation {
                Operation::Fence(ledger, _) => {
                    let expected = self.ledgers.get_mut(&ledger.0).unwrap();
                    expected.fenced |= answer.is_ok();
                    expected.perhaps_fenced = true;
                }
                Operation::Add(add) => {
                    let expected = self.ledgers.get_mut(&add.ledger.0).unwrap();
                    if answer == Err(BookieError::Fenced) {
                        assert!(expected.perhaps_fenced && add.kind != AddKind::Recovery);
                        continue;
                    }
                    assert!(answer.is_err() || !expected.fenced || add.kind == AddKind::Recovery);
                    for (id, _) in &add.entries {
                        *expected.entries.entry(id.0).or_default() |= answer.is_ok();
                    }
                }
            }
        }
    }

    /// Whatever has been read once must be there from then on.
    fn check(&mut self, ledger: i64) {
        let expected = self.ledgers.get_mut(&ledger).unwrap();
        let mut unchecked = expected.entries.iter_mut().peekable();
        while let Some((first, required)) = unchecked.peek() {
            let request = ReadRequest {
                max_bytes: self.rng.usize(..100_000),
                ..range(ledger, **first, i64::MAX)
            };
            match reader::read(&self.rig.parts.store, request) {
                Ok(reply) => {
                    for found in reply {
                        while unchecked
                            .next_if(|(id, must)| **id < found.0.0 && !**must)
                            .is_some()
                        {}
                        let (id, required) = unchecked.next().unwrap();
                        assert!(found == entry(ledger, *id), "{ledger}:{id}");
                        *required = true;
                    }
                }
                Err(error) => {
                    assert!(
                        error == BookieError::Absent && !**required,
                        "{ledger}:{first} {error}"
                    );
                    unchecked.next();
                }
            }
        }
    }

    fn restart(&mut self) {
        loop {
            match self.rng.u8(..4) {
                0 => self.rig.disk.resume(),
                _ => self.rig.disk.power_loss(),
            }
            if self.rng.u8(..3) == 0 {
                self.rig.disk.cut_power_after(self.rng.u64(..30));
            }
            let opened = self.rig.try_open(|_| {});
            if self.rig.disk.has_power() && opened.is_ok() {
                break;
            }
            if let (Err(error), true) = (opened, self.rig.disk.has_power()) {
                let injected = error.to_string().contains("injected");
                assert!(
                    injected || error.cause == crate::bookie::folder::Cause::Full,
                    "{error}"
                );
            }
        }
        self.rig.disk.resume();
        assert!(self.rig.parts.store.catalog.lock().limbo.0.is_empty());
        let fenced = self.ledgers.iter().filter(|(_, expected)| expected.fenced);
        for ledger in fenced.map(|(id, _)| id).chain(&self.fenced_and_deleted) {
            assert_eq!(self.rig.add(*ledger, [], 0), Err(BookieError::Fenced));
        }
        self.deleted
            .iter()
            .for_each(|ledger| self.rig.delete(*ledger));
        for ledger in self.ledgers.keys().copied().collect::<Vec<_>>() {
            self.check(ledger);
        }
    }

    fn act(&mut self) {
        match self.rng.u8(..100) {
            0..45 => self.write(),
            45..80 => {
                self.compacted |= self.rig.step()
                    && self.rig.disk.has_power()
                    && !self.rig.files(".entrylog").is_empty()
            }
            80..86 => self.rig.now += Duration::from_secs([1, 6, 61, 3601][self.rng.usize(..4)]),
            86..91 => {
                let ledger = self.pick();
                let fenced = self.ledgers.remove(&ledger).unwrap().fenced;
                self.fenced_and_deleted.extend(fenced.then_some(ledger));
                self.deleted.push(ledger);
                self.rig.delete(ledger);
            }
            91..95 => {
                let ledger = self.pick();
                self.check(ledger);
            }
            95..98 => self.rig.disk.cut_power_after(self.rng.u64(..40)),
            98 => {
                let fault =
                    [Fault::Full, Fault::Full, Fault::Write, Fault::Sync][self.rng.usize(..4)];
                let file = ["journal", "manifest", "index", "entrylog"][self.rng.usize(..4)];
                self.rig.disk.inject(fault, file);
            }
            _ => {
                let Parts {
                    keeper, journal, ..
                } = &mut self.rig.parts;
                let _interrupted = keeper.close(journal, self.rig.now);
                self.restart();
            }
        }
        if !self.rig.disk.has_power() || self.rig.state() == BookieState::Stopped {
            self.restart();
        }
    }
}

#[test]
fn nothing_confirmed_is_lost_wherever_the_power_fails() {
    let first = crate::fixtures::chosen_seed().unwrap_or(0);
    let mut compacted = false;
    for seed in first..first + 40 {
        println!("seed {seed}");
        // The smaller volume keeps filling up.
        let disk = SimDisk::new(seed, [8 << 20, 1 << 20][seed as usize % 2]);
        let mut run = Run {
            rig: Rig::on(&disk, "/bookie", Config::default()),
            rng: fastrand::Rng::with_seed(seed),
            ledgers: BTreeMap::new(),
            fenced_and_deleted: Vec::new(),
            deleted: Vec::new(),
            next_ledger: 0,
            compacted: false,
        };
        (0..400).for_each(|_| run.act());
        run.restart();
        compacted |= run.compacted;
    }
    assert!(compacted);
}

#[test]
fn the_power_may_fail_at_any_point_of_a_first_start() {
    for seed in 0..200 {
        let (disk, config) = (SimDisk::new(seed, VOLUME), Config::default());
        disk.cut_power_after(seed % 25);
        let options = options(Arc::new(disk.clone()), Path::new("/bookie"), &config);
        drop(replay::open(&options, Instant::now()));
        disk.power_loss();
        let rig = Rig::on(&disk, "/bookie", config);
        assert_eq!(rig.add(1, [0], 9), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_flipped_bit_is_never_read_as_data_or_as_absence() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::on(&SimDisk::new(seed, VOLUME), "/bookie", Config::default());
        rig.fence(3, KEY).unwrap();
        rig.fill(&[1, 2], 80);
        rig.pass(1);
        for _ in 0..rng.u8(1..6) {
            let files = [rig.files(".journal"), rig.files(".index")].concat();
            let path = rng.choice(files).unwrap();
            let size = rig.contents(&path).len() as u64;
            // Tables are at the start of blocks, and are where a flip does most harm.
            let offset = rng.u64(..size);
            let near_start = (offset / 4096 * 4096 + rng.u64(..120)).min(size - 1);
            rig.disk
                .flip_bit(&path, [offset, near_start][rng.usize(..2)]);
        }
        rig.lose_power();
        assert_eq!(rig.add(3, [0], 9), Err(BookieError::Fenced));
        for (ledger, id) in (0..160).map(|at| (1 + at % 2, at / 2)) {
            match rig.read(ledger, id, id + 1) {
                Ok(reply) => assert!(entries(ledger, id..=id + 1, 1000).starts_with(&reply)),
                Err(error) => assert!(matches!(
                    error,
                    BookieError::Damaged(_) | BookieError::Unknown
                )),
            }
        }
    }
}
