//! A namespace's bundles, and which topics fall into each. As in Pulsar, a topic's place is the
//! CRC32 of its full name.

mod operations;
mod split;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Broker, BrokerError};
use crate::names::{NamespaceName, TopicName};

const MAX_BUNDLES: u64 = 4096;

pub fn position(topic: &TopicName) -> u32 {
    crc32fast::hash(topic.to_string().as_bytes())
}

/// As `position`, but always below the last bundle's upper end.
pub fn place(topic: &TopicName) -> u32 {
    position(topic).min(u32::MAX - 1)
}

pub fn parse_boundary(text: &str) -> Result<u32, String> {
    let digits = text.strip_prefix("0x");
    let boundary = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
    boundary.ok_or_else(|| format!("bundle boundary {text:?} must look like 0x40000000"))
}

/// The positions from `lower` up to `upper`, which only the last bundle includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bundle {
    lower: u32,
    upper: u32,
}

impl Bundle {
    pub fn contains(&self, topic: &TopicName) -> bool {
        self.covers(place(topic))
    }

    pub fn covers(&self, place: u32) -> bool {
        (self.lower..self.upper).contains(&place)
    }

    pub fn start(&self) -> u32 {
        self.lower
    }

    pub fn overlaps(&self, other: Self) -> bool {
        self.lower < other.upper && other.lower < self.upper
    }

    pub fn is_within(&self, other: Self) -> bool {
        other.lower <= self.lower && self.upper <= other.upper
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}_{:#010x}", self.lower, self.upper)
    }
}

impl FromStr for Bundle {
    type Err = BrokerError;

    fn from_str(text: &str) -> Result<Self, BrokerError> {
        let ends = text
            .split_once('_')
            .map(|(a, b)| [a, b].map(parse_boundary));
        match ends {
            Some([Ok(lower), Ok(upper)]) if lower < upper => Ok(Self { lower, upper }),
            _ => Err(BrokerError::Invalid(format!(
                "bundle {text:?} must look like 0x00000000_0x40000000"
            ))),
        }
    }
}

/// Their boundaries, rising from 0 to `u32::MAX`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "BundlesData", try_from = "BundlesData")]
pub struct Bundles(Vec<u32>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct BundlesData {
    boundaries: Vec<String>,
    #[serde(default)]
    num_bundles: usize,
}

impl From<Bundles> for BundlesData {
    fn from(Bundles(all): Bundles) -> Self {
        Self {
            boundaries: all.iter().map(|at| format!("{at:#010x}")).collect(),
            num_bundles: all.len() - 1,
        }
    }
}

impl TryFrom<BundlesData> for Bundles {
    type Error = String;

    fn try_from(data: BundlesData) -> Result<Self, String> {
        let boundaries = data.boundaries.iter().map(|it| parse_boundary(it));
        Self::cut_at(boundaries.collect::<Result<_, _>>()?).map_err(|error| error.to_string())
    }
}

fn check_count(count: u64) -> Result<(), BrokerError> {
    let limit = || BrokerError::Invalid(format!("a namespace has at most {MAX_BUNDLES} bundles"));
    (count <= MAX_BUNDLES).then_some(()).ok_or_else(limit)
}

impl Bundles {
    pub fn even(count: u64) -> Result<Self, BrokerError> {
        check_count(count)?;
        Self::cut_at(
            (0..count)
                .map(|index| (index * ((1 << 32) / count)) as u32)
                .collect(),
        )
    }

    pub fn cut_at(mut boundaries: Vec<u32>) -> Result<Self, BrokerError> {
        boundaries.extend([0, u32::MAX]);
        boundaries.sort_unstable();
        boundaries.dedup();
        check_count(boundaries.len() as u64 - 1)?;
        Ok(Self(boundaries))
    }

    pub fn iter(&self) -> impl Iterator<Item = Bundle> {
        self.0.windows(2).map(|ends| Bundle {
            lower: ends[0],
            upper: ends[1],
        })
    }

    pub fn of(&self, topic: &TopicName) -> Bundle {
        self.at(place(topic))
    }

    pub fn at(&self, place: u32) -> Bundle {
        let above = self.0.partition_point(|boundary| *boundary <= place);
        Bundle {
            lower: self.0[above - 1],
            upper: self.0[above],
        }
    }

    /// The one of these that a request names.
    pub fn find(&self, text: &str) -> Result<Bundle, BrokerError> {
        let wanted: Bundle = text.parse()?;
        let unknown = || BrokerError::Invalid(format!("the namespace has no bundle {wanted}"));
        self.iter().find(|it| *it == wanted).ok_or_else(unknown)
    }
}

impl Broker {
    pub async fn bundles(&self, namespace: &NamespaceName) -> Result<Bundles, BrokerError> {
        Ok(self.local_policies(namespace).await?.bundles)
    }
}
