//! TLS, authentication, authorization and listeners, seen from outside. Keys, certificates and
//! password hashes are made by the `openssl` command.

mod authentication;
mod authorization;
mod client;
mod keys;
mod listeners;
#[path = "../support/mod.rs"]
mod support;
mod tls;
