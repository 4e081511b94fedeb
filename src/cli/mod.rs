//! The command line. A command that fails says why in one line on standard error and exits with 1.

mod perf;
mod signals;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

type Failure = Box<dyn Error>;

/// A drop-in Apache Pulsar broker in one binary.
#[derive(Parser)]
#[command(name = "geminga", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put load on any Pulsar broker, and measure rates and latency.
    #[command(subcommand)]
    Perf(perf::Mode),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Perf(mode) => perf::run(mode),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let line = failure.to_string().replace(char::is_control, " ");
            note(&format!("geminga: {line}"));
            ExitCode::FAILURE
        }
    }
}

/// Unlike `eprintln!`, this does not panic when nobody reads standard error any more.
fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
