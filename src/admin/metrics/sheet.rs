//! Samples on their way into Prometheus's text format.
//!
//! The format lists a name's samples together, but they arrive topic by topic. So they wait here,
//! at 16 bytes each, and the text is made piece by piece as it is sent.

use std::{
    fmt::{Display, Write},
    iter,
};

use rustc_hash::FxHashMap;

const SAMPLES_PER_PART: usize = 128;

/// What stands between a sample's braces.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn and(&self, key: &str, value: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        let mut text = format!("{}{comma}{key}=\"", self.0);
        for letter in value.to_string().chars() {
            match letter {
                '\\' | '"' => text.extend(['\\', letter]),
                '\n' => text.push_str("\\n"),
                _ => text.push(letter),
            }
        }
        text.push('"');
        Self(text)
    }
}

pub fn write_type(text: &mut String, name: &str, kind: &str) {
    let _ = writeln!(text, "# TYPE {name} {kind}");
}

pub fn write_sample(text: &mut String, name: impl Display, labels: &Labels, value: f64) {
    let _ = writeln!(text, "{name}{{{}}} {value}", labels.0);
}

#[derive(Default)]
pub struct Sheet {
    rows: Vec<Labels>,
    /// For each name, its values with their rows.
    samples: FxHashMap<&'static str, Vec<(usize, f64)>>,
}

/// Takes the samples that share some labels.
pub struct Row<'a>(&'a mut Sheet);

impl Row<'_> {
    pub fn put(&mut self, name: &'static str, value: f64) -> &mut Self {
        let row = self.0.rows.len() - 1;
        self.0.samples.entry(name).or_default().push((row, value));
        self
    }
}

impl Sheet {
    pub fn row(&mut self, labels: &Labels) -> Row<'_> {
        self.rows.push(labels.clone());
        Row(self)
    }

    pub fn into_parts(self) -> impl Iterator<Item = String> + Send {
        let Self { rows, samples } = self;
        let mut families = Vec::from_iter(samples);
        families.sort_unstable_by_key(|(name, _)| *name);
        let mut families = families.into_iter();
        let (mut name, mut samples) = ("", Vec::new().into_iter());
        iter::from_fn(move || {
            let mut text = String::new();
            if samples.len() == 0 {
                let (next, values) = families.next()?;
                (name, samples) = (next, values.into_iter());
                // Pulsar calls even its totals gauges, and some collectors go by that.
                let counts = name.ends_with("_total") && !name.starts_with("pulsar_");
                write_type(&mut text, name, if counts { "counter" } else { "gauge" });
            }
            for (row, value) in samples.by_ref().take(SAMPLES_PER_PART) {
                write_sample(&mut text, name, &rows[row], value);
            }
            Some(text)
        })
    }
}
