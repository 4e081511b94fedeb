//! TLS, authentication, authorization and listeners, seen from outside. Keys, certificates and
//! password hashes are made by the `openssl` command.

mod authentication;
mod authorization;
mod browsers;
mod certificates;
mod client;
mod grants;
mod issuer;
mod keys;
mod limits;
mod listeners;
mod openid;
mod proxies;
mod revocation;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;
mod walk;
