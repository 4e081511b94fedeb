//! `geminga metadata takeover`.

use clap::Args;

use crate::cli::Failure;

#[derive(Args)]
pub struct Options {}

pub fn run(_options: Options) -> Result<(), Failure> {
    todo!("takeover")
}
