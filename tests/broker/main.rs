//! Black-box tests of the real binary, through its sockets, its files and signals.

#[path = "../support/mod.rs"]
mod support;

mod acks;
mod connections;
mod crash;
mod damage;
mod disk;
mod dispatch;
mod failover;
mod key_shared;
mod load;
mod lookup;
mod mixed;
mod process;
mod producers;
mod readers;
