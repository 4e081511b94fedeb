//! `geminga config`, and the flags that say where settings come from.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
};

use clap::Args;

use super::{Failure, note};
use crate::{
    config::{Config, ConfigError, Loaded, Sources, declarations, escape, is_known},
    node,
};

#[derive(Args)]
pub struct SourceOptions {
    /// Settings in Pulsar's format, such as its standalone.conf
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, which overrides the file and PULSAR_PREFIX_<key> variables; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl SourceOptions {
    pub fn load(&self) -> Result<Loaded, ConfigError> {
        let sources = Sources {
            file: self.config.as_deref(),
            environment: env::vars_os().collect(),
            overrides: &self.set,
        };
        sources.load()
    }
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    sources: SourceOptions,
    /// Print only the settings that differ from their defaults
    #[arg(long)]
    changed: bool,
    /// Say where each value comes from
    #[arg(long)]
    origins: bool,
    /// Print the keys that have no effect instead
    #[arg(long, conflicts_with_all = ["changed", "origins"])]
    ignored: bool,
    /// Print the variables that are named exactly like one of Pulsar's settings, as a settings file
    #[arg(long, exclusive = true)]
    variables: bool,
    /// Do not read the certificates, keys and password files that the settings name
    #[arg(long)]
    skip_files: bool,
}

pub fn run(options: Options) -> Result<(), Failure> {
    if options.variables {
        return print(&variables());
    }
    let loaded = options.sources.load()?;
    if !options.skip_files {
        node::check_files(&loaded.config)?;
    }
    for warning in &loaded.warnings {
        note(&format!("warning: {warning}"));
    }
    let text = if options.ignored {
        let lines = loaded.ignored.iter().map(|key| escape(key) + "\n");
        lines.collect()
    } else {
        options.list(&loaded.config)
    };
    print(&text)
}

fn variables() -> String {
    let lines = env::vars_os().filter_map(|(key, value)| {
        let key = key.to_str().filter(|it| is_known(it))?;
        Some(format!("{key}={}\n", escape(&value.to_string_lossy())))
    });
    lines.collect()
}

fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

impl Options {
    /// In the format of a settings file.
    fn list(&self, config: &Config) -> String {
        let mut text = String::new();
        for declared in declarations() {
            let value = config.text(declared);
            if self.changed && value == declared.default {
                continue;
            }
            if self.origins {
                let origin = config.origin(declared).unwrap_or("the default");
                text += &format!("# {}\n", escape(origin));
            }
            text += &format!("{}={}\n", declared.key, escape(value));
        }
        text
    }
}
