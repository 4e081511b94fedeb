//! `geminga config`.

use clap::Args;

use super::Failure;

#[derive(Args)]
pub struct Options {}

pub fn run(_: Options) -> Result<(), Failure> {
    todo!()
}
