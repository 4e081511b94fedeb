//! The command line. A command that fails says why in one line on standard error and exits with 1.

mod bookies;
mod config;
mod logging;
mod metadata;
mod perf;
mod serve;
mod signals;
mod sql;
mod tokens;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

type Failure = Box<dyn Error>;

/// A drop-in Apache Pulsar broker in one binary. Without a command, it runs `standalone`.
#[derive(Parser)]
#[command(name = "geminga", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    standalone: serve::StandaloneOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker with its bookies and metadata in one process.
    #[command(after_long_help = serve::settings_help())]
    Standalone(serve::StandaloneOptions),
    /// Run one node of a cluster on ZooKeeper: a broker, and a bookie unless told not to.
    #[command(after_long_help = serve::settings_help())]
    Broker(serve::BrokerOptions),
    /// Run a cluster's bookie without a broker.
    #[command(after_long_help = serve::settings_help())]
    Bookie(serve::Options),
    /// List a cluster's bookies, or take one out for good.
    #[command(subcommand)]
    Bookies(bookies::Command),
    /// Export and import metadata, or take over Apache Pulsar's.
    #[command(subcommand)]
    Metadata(metadata::Command),
    /// Put load on any Pulsar broker, and measure rates and latency.
    #[command(subcommand)]
    Perf(perf::Mode),
    /// Query topics with SQL.
    Sql(sql::Options),
    /// Started by a broker for one query.
    #[cfg(feature = "sql")]
    #[command(hide = true)]
    SqlWorker,
    /// Check settings, and print those that would be in force.
    Config(config::Options),
    /// Make keys and tokens, and check tokens.
    Tokens(tokens::Options),
    /// Print a shell's completions.
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        None => serve::standalone(&arguments.standalone),
        Some(Command::Standalone(options)) => serve::standalone(&options),
        Some(Command::Broker(options)) => serve::broker(&options),
        Some(Command::Bookie(options)) => serve::bookie(&options),
        Some(Command::Bookies(command)) => bookies::run(command),
        Some(Command::Metadata(command)) => metadata::run(command),
        Some(Command::Perf(mode)) => perf::run(mode),
        Some(Command::Sql(options)) => sql::run(&options),
        #[cfg(feature = "sql")]
        Some(Command::SqlWorker) => crate::sql::worker::run().map_err(Into::into),
        Some(Command::Config(options)) => config::run(options),
        Some(Command::Tokens(options)) => tokens::run(options),
        Some(Command::Completions { shell }) => completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let line = failure.to_string().replace(char::is_control, " ");
            if logging::is_json() {
                tracing::error!("{line}");
            } else {
                note(&format!("geminga: {line}"));
            }
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "geminga", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// Unlike `eprintln!`, this does not panic when nobody reads standard error any more.
fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
