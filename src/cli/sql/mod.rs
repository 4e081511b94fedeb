//! `geminga sql`: a prompt, or one query, against a broker's SQL route.

mod printing;

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use clap::Args;
use rustyline::{DefaultEditor, error::ReadlineError};
use serde_json::{Value, json};
use ureq::tls::{Certificate, TlsConfig};

use self::printing::{Format, Printer, printable};
use super::{Failure, note};
use crate::tls;

#[derive(Args)]
pub struct Options {
    /// Run this query and exit
    #[arg(short, long, value_name = "QUERY")]
    execute: Option<String>,
    /// The broker's web port
    #[arg(long, default_value = "http://localhost:8080")]
    url: String,
    /// How rows are printed
    #[arg(short, long, value_enum, default_value = "table")]
    format: Format,
    /// Write the result to this Parquet file instead
    #[arg(
        long,
        value_name = "FILE",
        requires = "execute",
        conflicts_with = "format"
    )]
    parquet: Option<PathBuf>,
    /// Leave out messages that cannot be decoded, and list them, rather than fail
    #[arg(long)]
    skip_undecodable: bool,
    /// A file that holds a token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authorities to trust over HTTPS [default: the system's]
    #[arg(long, value_name = "FILE")]
    trust_certs: Option<String>,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    if let Some(query) = &options.execute {
        return match &options.parquet {
            Some(path) => export(options, query, path),
            None => print(options, query),
        };
    }
    let (mut editor, mut query) = (DefaultEditor::new()?, String::new());
    let is_interactive = io::stdin().is_terminal();
    if is_interactive {
        note("End a query with a semicolon. SHOW TABLES lists topics; Ctrl-D leaves.");
    }
    loop {
        let prompt = if query.is_empty() { "sql> " } else { "  -> " };
        match editor.readline(if is_interactive { prompt } else { "" }) {
            Ok(line)
                if query.is_empty()
                    && ["", "exit", "quit"].contains(&line.trim().trim_end_matches(';')) =>
            {
                if line.contains(char::is_alphabetic) {
                    return Ok(());
                }
            }
            Ok(line) => query = format!("{query}{line}\n"),
            Err(ReadlineError::Interrupted) => query.clear(),
            Err(ReadlineError::Eof) if query.is_empty() || is_interactive => return Ok(()),
            Err(ReadlineError::Eof) => return print(options, &query),
            Err(error) => return Err(error.into()),
        }
        if is_complete(&query) {
            editor.add_history_entry(query.trim())?;
            match print(options, &std::mem::take(&mut query)) {
                Err(error) if is_interactive => note(&printable(&error.to_string())),
                outcome => outcome?,
            }
        }
    }
}

/// Whether it ends with a semicolon that is outside quotes and comments.
fn is_complete(mut rest: &str) -> bool {
    const PAIRS: [(&str, &str); 4] = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
    let mut last = ' ';
    while let Some(next) = rest.chars().next() {
        let pair = PAIRS.iter().find(|it| rest.starts_with(it.0));
        let is_comment = pair.is_some_and(|it| it.0.len() > 1);
        if !is_comment && !next.is_whitespace() {
            last = next;
        }
        rest = match pair {
            None => &rest[next.len_utf8()..],
            Some((open, close)) => match rest[open.len()..].split_once(close) {
                Some((_, after)) => after,
                None => return false,
            },
        };
    }
    last == ';'
}

fn print(options: &Options, query: &str) -> Result<(), Failure> {
    let mut printer = Printer::new(options.format, io::BufWriter::new(io::stdout().lock()));
    let printed = send(options, query, "json", |event| Ok(printer.take(event)?));
    match printed {
        // Whoever reads has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

/// A query that fails leaves what was at `path`.
fn export(options: &Options, query: &str, path: &Path) -> Result<(), Failure> {
    let draft = path.with_added_extension("partial");
    let mut file =
        File::create(&draft).map_err(|why| format!("cannot write {}: {why}", draft.display()))?;
    let written = send(options, query, "parquet", |event| {
        Ok(file.write_all(&STANDARD.decode(event["parquet"].as_str().unwrap_or_default())?)?)
    });
    written
        .and_then(|()| Ok(fs::rename(&draft, path)?))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn agent(options: &Options) -> Result<ureq::Agent, Failure> {
    let roots = match &options.trust_certs {
        Some(path) => tls::read_certificates("--trust-certs", path)?,
        None if options.url.starts_with("https") => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let roots = roots.iter().map(|it| Certificate::from_der(it).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(roots.into())
        .unversioned_rustls_crypto_provider(Arc::new(tls::provider()));
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    Ok(config
        .http_status_as_error(false)
        .proxy(None)
        .build()
        .new_agent())
}

fn send(
    options: &Options,
    query: &str,
    format: &str,
    mut take: impl FnMut(&Value) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let url = format!("{}/geminga/v1/sql", options.url.trim_end_matches('/'));
    let mut request = agent(options)?.post(&url);
    if let Some(path) = &options.token_file {
        let token = fs::read_to_string(path)
            .map_err(|why| format!("cannot read {}: {why}", path.display()))?;
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let body =
        json!({ "query": query, "format": format, "skipUndecodable": options.skip_undecodable });
    let mut response = request
        .send(body.to_string())
        .map_err(|why| format!("cannot reach {url}: {why}"))?;
    if !response.status().is_success() {
        let refusal: Value =
            serde_json::from_str(&response.body_mut().read_to_string()?).unwrap_or_default();
        return Err(refusal["reason"]
            .as_str()
            .map_or(response.status().to_string(), Into::into)
            .into());
    }
    let (is_watched, mut shows_progress) = (io::stderr().is_terminal(), false);
    for line in BufReader::new(response.into_body().into_reader()).lines() {
        let event: Value = serde_json::from_str(&line?)?;
        if std::mem::take(&mut shows_progress) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
        if let Some(error) = event["error"].as_str() {
            return Err(error.into());
        }
        take(&event)?;
        if let Some(progress) = event.get("progress").filter(|_| is_watched) {
            shows_progress = write!(io::stderr(), "{}", reading(progress)).is_ok();
        }
        if let Some(done) = event.get("done") {
            let warnings = done["warnings"].as_array().into_iter().flatten();
            warnings
                .filter_map(Value::as_str)
                .for_each(|it| note(&printable(it)));
            if done["skipped"] != 0 {
                note(&format!("{} messages were left out", done["skipped"]));
            }
            if is_watched {
                note(&format!("{} rows; {}", done["rows"], reading(done)));
            }
            return Ok(());
        }
    }
    Err("the broker ended the query before its result was complete".into())
}

fn reading(progress: &Value) -> String {
    let megabytes = |key: &str| progress[key].as_f64().unwrap_or(0.0) / 1e6;
    format!(
        "read {} messages, {:.1} of {:.1} MB",
        progress["messages"],
        megabytes("bytesRead"),
        megabytes("bytesStored")
    )
}

#[test]
fn a_query_ends_at_a_semicolon_of_its_own() {
    for whole in [
        "é;\n",
        "a -- don't\n;\n",
        "\"it's\"; -- b\n",
        "/* ' */ 'a''b';\n",
    ] {
        assert!(is_complete(whole), "{whole}");
    }
    for part in ["a\n", "a -- b;\n", "'a;\n", "a /* b;\n", "; 'a'\n"] {
        assert!(!is_complete(part), "{part}");
    }
}
