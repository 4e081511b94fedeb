//! Several real processes on a real ZooKeeper.

mod healing;
#[allow(dead_code)]
#[path = "../security/keys.rs"]
mod keys;
mod ownership;
mod placement;
mod registry;
mod rig;
mod state;
#[path = "../support/mod.rs"]
mod support;
mod takeover;
mod transactions;
mod wire;
mod zk;
