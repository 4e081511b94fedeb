//! The log, on standard error, as text or as JSON. An event is one line, whatever its text holds.

use std::{
    env,
    fmt::{self, Write as _},
    io::{self, IsTerminal, Write},
    panic,
    sync::OnceLock,
};

use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::Context,
    prelude::*,
    registry::LookupSpan,
};

use super::Failure;
use crate::config::Config;

const LEVEL_VARIABLE: &str = "GEMINGA_LOG";
const FORMAT_VARIABLE: &str = "GEMINGA_LOG_FORMAT";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Text { coloured: bool },
    Json,
}

pub fn start(config: &Config) -> Result<(), Failure> {
    let level = match env::var(LEVEL_VARIABLE).unwrap_or_default().as_str() {
        "" => Level::INFO,
        text => text.parse().map_err(|_| {
            format!("{LEVEL_VARIABLE}={text}: expected error, warn, info, debug or trace")
        })?,
    };
    let coloured = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let asked = env::var(FORMAT_VARIABLE).unwrap_or_default();
    let format = match asked.to_ascii_lowercase().as_str() {
        "" if config.monitoring.log_as_json => Format::Json,
        "json" => Format::Json,
        "" | "text" => Format::Text { coloured },
        _ => return Err(format!("{FORMAT_VARIABLE}={asked}: expected text or json").into()),
    };
    tracing_subscriber::registry()
        .with(*FORMAT.get_or_init(|| format))
        // The store reports on its connection itself, and once rather than at every try.
        .with(
            Targets::new()
                .with_default(level)
                .with_target("zookeeper_client", LevelFilter::OFF),
        )
        .init();
    // The usual report of a panic takes several lines, and may quote a user's text.
    if env::var_os("RUST_BACKTRACE").is_none() || format == Format::Json {
        panic::set_hook(Box::new(|report| tracing::error!("{report}")));
    }
    Ok(())
}

/// Whether a log has been started, and as JSON.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    /// The first of a name counts, so that no key appears twice.
    fn add(&mut self, name: &'static str, value: impl Into<Value>) {
        if self.0.iter().all(|(known, _)| *known != name) {
            self.0.push((name, value.into()));
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Format {
    /// A span's first field says which topic or connection it is, so it takes the span's name.
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields(Vec::with_capacity(attributes.fields().len()));
        attributes.record(&mut fields);
        if let Some((name, _)) = fields.0.first_mut() {
            *name = attributes.metadata().name();
        }
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut fields = Fields::default();
        fields.add("time", format!("{:.6}", jiff::Timestamp::now()));
        fields.add("level", level.as_str());
        event.record(&mut fields);
        for span in context.event_scope(event).into_iter().flatten() {
            let extensions = span.extensions();
            for (name, value) in extensions.get::<Fields>().into_iter().flat_map(|it| &it.0) {
                fields.add(name, value.clone());
            }
        }
        let line = match *self {
            Self::Text { coloured } => text_line(&fields, coloured.then_some(level)),
            Self::Json => json_line(&fields),
        };
        // There is nowhere to report that this has failed.
        let _ = io::stderr().write_all((line + "\n").as_bytes());
    }
}

fn json_line(fields: &Fields) -> String {
    let member = |(name, value): &(&str, Value)| format!("{}:{value}", Value::from(*name));
    let members = Vec::from_iter(fields.0.iter().map(member));
    escaped(&format!("{{{}}}", members.join(",")))
}

fn text_line(fields: &Fields, colour_of: Option<Level>) -> String {
    let mut line = String::new();
    for (name, value) in &fields.0 {
        let text = escaped(value.as_str().unwrap_or_default());
        let _ = match (*name, colour_of) {
            ("time", _) => write!(line, "{text}"),
            ("level", None) => write!(line, " {text:>5}"),
            ("level", Some(level)) => {
                let colour = match level {
                    Level::ERROR => 31,
                    Level::WARN => 33,
                    Level::INFO => 32,
                    _ => 34,
                };
                write!(line, " \x1b[{colour}m{text:>5}\x1b[0m")
            }
            ("message", _) => write!(line, " {text}"),
            _ => write!(line, " {name}={}", escaped(&value.to_string())),
        };
    }
    line
}

/// Spells out whatever could end a line, move a terminal's cursor or reverse the text. The
/// spelling is JSON's.
fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            let _ = write!(shown, "\\u{:04x}", u32::from(letter));
        } else {
            shown.push(letter);
        }
    }
    shown
}
