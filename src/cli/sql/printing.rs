//! A query's events as a table, as CSV or as JSON.

use std::io::{self, Write};

use clap::ValueEnum;
use serde_json::Value;

/// A table's columns are as wide as so many of its first rows need.
const MEASURED_ROWS: usize = 1000;
const WIDEST: usize = 120;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// An object on each line
    Json,
}

/// Escapes what a terminal could take for more than text.
pub fn printable(text: &str) -> String {
    let each = |it: char| {
        if it.is_control() {
            it.escape_default().to_string()
        } else {
            it.to_string()
        }
    };
    text.chars().map(each).collect()
}

fn text(cell: &Value, null: &str) -> String {
    match cell {
        Value::Null => null.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub struct Printer<W> {
    format: Format,
    out: W,
    names: Vec<Value>,
    /// A table's header and first rows, until it has its widths.
    held: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl<W: Write> Printer<W> {
    pub fn new(format: Format, out: W) -> Self {
        Self {
            format,
            out,
            names: Vec::new(),
            held: Vec::new(),
            widths: Vec::new(),
        }
    }

    pub fn take(&mut self, event: &Value) -> io::Result<()> {
        if let Some(columns) = event["columns"].as_array() {
            self.names = columns.iter().map(|it| it["name"].clone()).collect();
            if self.format != Format::Json {
                self.row(&self.names.clone())?;
            }
        }
        for row in event["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_array)
        {
            self.row(row)?;
        }
        if event.get("done").is_some() {
            self.release()?;
        }
        self.out.flush()
    }

    fn row(&mut self, cells: &[Value]) -> io::Result<()> {
        match self.format {
            Format::Json => {
                let pairs = self
                    .names
                    .iter()
                    .zip(cells)
                    .map(|(name, cell)| format!("{name}:{cell}"));
                writeln!(self.out, "{{{}}}", Vec::from_iter(pairs).join(","))
            }
            Format::Csv => {
                // An empty text is quoted, which tells it from a null.
                let field = |cell: &Value| match text(cell, "") {
                    text if text.contains([',', '"', '\n', '\r']) || *cell == "" => {
                        format!("\"{}\"", text.replace('"', "\"\""))
                    }
                    text => text,
                };
                writeln!(
                    self.out,
                    "{}",
                    Vec::from_iter(cells.iter().map(field)).join(",")
                )
            }
            Format::Table => {
                self.held.push(
                    cells
                        .iter()
                        .map(|it| printable(&text(it, "NULL")))
                        .collect(),
                );
                match self.widths.is_empty() && self.held.len() <= MEASURED_ROWS {
                    true => Ok(()),
                    false => self.release(),
                }
            }
        }
    }

    fn release(&mut self) -> io::Result<()> {
        let mut has_header = self.widths.is_empty();
        if has_header {
            let width = |at: usize| {
                self.held
                    .iter()
                    .filter_map(|row| Some(row.get(at)?.chars().count()))
                    .max()
            };
            self.widths = (0..self.names.len())
                .map(|at| width(at).unwrap_or(0).min(WIDEST))
                .collect();
        }
        for row in self.held.drain(..) {
            let cells = row
                .iter()
                .zip(&self.widths)
                .map(|(cell, &width)| format!("{cell:width$}"));
            writeln!(self.out, "{}", Vec::from_iter(cells).join(" | ").trim_end())?;
            if std::mem::take(&mut has_header) {
                writeln!(
                    self.out,
                    "{}",
                    Vec::from_iter(self.widths.iter().map(|&it| "-".repeat(it))).join("-+-")
                )?;
            }
        }
        Ok(())
    }
}
