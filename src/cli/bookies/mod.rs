//! `geminga bookies`.

use clap::Subcommand;

use super::Failure;

#[derive(Subcommand)]
pub enum Command {
    List,
}

pub fn run(_command: Command) -> Result<(), Failure> {
    todo!("healing")
}
