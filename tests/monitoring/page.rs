//! Reads `/metrics`, more strictly than Prometheus does.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::Broker;

type Labels = BTreeMap<String, String>;

pub struct Page(Vec<(String, Labels, f64)>);

impl Page {
    /// Fails unless each family stands together under its one type, and no series is repeated.
    pub fn of(broker: &Broker) -> Self {
        let text = broker.get("/metrics").expect(200).body;
        let (mut families, mut seen) = (BTreeSet::new(), BTreeSet::new());
        let (mut family, mut samples) = ("(none)", Vec::new());
        for line in text.lines() {
            if let Some(declared) = line.strip_prefix("# TYPE ") {
                family = declared.split_once(' ').unwrap().0;
                assert!(families.insert(family), "{line} is repeated");
                continue;
            }
            let (series, value) = line.rsplit_once("} ").expect(line);
            assert!(seen.insert(series), "{series} is repeated");
            let (name, labels) = series.split_once('{').unwrap();
            let end = name.strip_prefix(family).expect(line);
            assert!(["", "_count", "_sum", "_bucket"].contains(&end), "{line}");
            let labels = parse_labels(labels);
            assert_eq!(labels["cluster"], "standalone", "{line}");
            samples.push((name.to_owned(), labels, value.parse().expect(line)));
        }
        Self(samples)
    }

    /// The values of the series that have this name and at least these labels.
    pub fn all(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let has =
            |own: &Labels, (key, value): &(&str, &str)| own.get(*key).is_some_and(|it| it == value);
        let named = self.0.iter().filter(|(own, ..)| own == name);
        let fitting = named.filter(|(_, own, _)| labels.iter().all(|it| has(own, it)));
        fitting.map(|(.., value)| *value).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        match self.all(name, labels)[..] {
            [value] => value,
            ref values => panic!("{name} {labels:?} has the values {values:?}"),
        }
    }

    #[track_caller]
    pub fn sum(&self, name: &str) -> f64 {
        let values = self.all(name, &[]);
        assert!(!values.is_empty(), "there is no {name}");
        values.iter().sum()
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.0.iter().map(|(name, ..)| name.as_str()).collect()
    }

    pub fn has_label(&self, key: &str) -> bool {
        self.0.iter().any(|(_, labels, _)| labels.contains_key(key))
    }
}

fn parse_labels(mut text: &str) -> Labels {
    let mut labels = Labels::new();
    while let Some((key, rest)) = text.trim_start_matches(',').split_once('=') {
        // The format's escapes are some of JSON's.
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let value = values.next().unwrap().expect(rest);
        assert_eq!(labels.insert(key.to_owned(), value), None);
        text = &rest[values.byte_offset()..];
    }
    labels
}
