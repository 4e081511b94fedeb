//! `geminga metadata`.

mod takeover;

use clap::Subcommand;

use super::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Take over the data of an Apache Pulsar cluster whose brokers are stopped.
    Takeover(takeover::Options),
}

pub fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Takeover(options) => takeover::run(options),
    }
}
