//! The log, on standard error.

use std::{
    env,
    io::{self, IsTerminal},
};

use tracing::Level;

use super::Failure;
use crate::config::Config;

const LOG_VARIABLE: &str = "GEMINGA_LOG";

pub fn start(_config: &Config) -> Result<(), Failure> {
    let level = match env::var(LOG_VARIABLE).unwrap_or_default().as_str() {
        "" => Level::INFO,
        text => text.parse().map_err(|_| {
            format!("{LOG_VARIABLE}={text}: expected error, warn, info, debug or trace")
        })?,
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_writer(io::stderr)
        // Reporting a failed write would panic, as it goes to the same closed stream.
        .log_internal_errors(false)
        .init();
    Ok(())
}
