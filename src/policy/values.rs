//! The values of policies as Pulsar's JSON spells them, and what each means to a topic.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned, de::Error};
use serde_json::{Value, json};

use super::{Compatibility, InactiveMode, Inactivity, PolicyError, Quota, QuotaAction};
use crate::{
    config::policy_names::{DeleteMode, OverQuota, Strategy},
    managed_ledger::RetentionLimits,
};

pub trait PolicyValue: Serialize + DeserializeOwned {
    /// Checks a value that a client sent, and gives its stored form. `null` unsets the policy.
    fn normalize(self) -> Result<Value, PolicyError> {
        Ok(json!(self))
    }

    /// Whether the level above decides, although this one has a value.
    fn defers(&self) -> bool {
        false
    }
}

pub fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, PolicyError> {
    T::deserialize(value).map_err(|error| PolicyError::Malformed(error.to_string()))
}

pub fn require(holds: bool, rule: &str) -> Result<(), PolicyError> {
    let broken = || PolicyError::Invalid(rule.to_owned());
    holds.then_some(()).ok_or_else(broken)
}

/// Pulsar also takes a whole number in quotes, as the Go client's tests send it, or as `1.0`.
pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(from: D) -> Result<T, D::Error> {
    let sent = Value::deserialize(from)?;
    let exact = |real: &f64| real.fract() == 0.0 && real.abs() < 2f64.powi(53);
    let number = match &sent {
        Value::String(text) => text.trim().parse().ok(),
        _ => (sent.as_i64()).or_else(|| sent.as_f64().filter(exact).map(|real| real as i64)),
    };
    let bits = size_of::<T>() * 8;
    let wrong = || D::Error::custom(format!("expected a whole number of {bits} bits"));
    number.and_then(|it| it.try_into().ok()).ok_or_else(wrong)
}

pub fn maybe_whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let sent = Option::<Value>::deserialize(from)?;
    sent.map(whole).transpose().map_err(D::Error::custom)
}

pub fn positive(number: impl Into<i64>) -> Option<u64> {
    number.into().try_into().ok().filter(|it| *it > 0)
}

/// The Go admin client sends some of these in quotes.
#[derive(Serialize)]
pub struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let sent = Value::deserialize(from)?;
        let flag = (sent.as_bool()).or_else(|| sent.as_str()?.parse().ok());
        flag.map(Self)
            .ok_or_else(|| D::Error::custom("expected a boolean"))
    }
}

impl PolicyValue for Flag {}

/// A number that may have either sign.
#[derive(Serialize, Deserialize)]
pub struct Signed(#[serde(deserialize_with = "whole")] pub i64);

impl PolicyValue for Signed {}

/// A number of some unit, where 0 turns the policy off.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "T: TryFrom<i64>"))]
pub struct Amount<T>(#[serde(deserialize_with = "whole")] pub T);

impl<T: Into<i64>> Amount<T> {
    pub fn count(self) -> Option<u64> {
        positive(self.0)
    }

    pub fn limit(self) -> Option<u32> {
        self.count()?.try_into().ok()
    }

    pub fn of_seconds(self, unit: u64) -> Option<Duration> {
        self.count().map(|count| Duration::from_secs(count * unit))
    }
}

impl<T: Serialize + TryFrom<i64> + Into<i64> + Copy> PolicyValue for Amount<T> {
    fn normalize(self) -> Result<Value, PolicyError> {
        require(self.0.into() >= 0, "it cannot be negative; 0 turns it off")?;
        Ok(json!(self))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Retention {
    #[serde(rename = "retentionTimeInMinutes", deserialize_with = "whole")]
    pub minutes: i32,
    #[serde(rename = "retentionSizeInMB", deserialize_with = "whole")]
    pub megabytes: i64,
}

impl Retention {
    pub fn limits(&self) -> RetentionLimits {
        let scaled = |count: i64, unit| u64::try_from(count).ok().map(|it| it.saturating_mul(unit));
        RetentionLimits {
            time: scaled(self.minutes.into(), 60).map(Duration::from_secs),
            bytes: scaled(self.megabytes, 1 << 20),
        }
    }
}

impl PolicyValue for Retention {
    fn normalize(self) -> Result<Value, PolicyError> {
        let rule = if self.minutes < -1 || self.megabytes < -1 {
            "time and size cannot be below -1, which is no limit"
        } else if (self.minutes == 0) != (self.megabytes == 0) {
            "either both time and size are 0, or neither; -1 is no limit"
        } else {
            return Ok(json!(self));
        };
        Err(PolicyError::Malformed(rule.to_owned()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BacklogQuota {
    /// The name that `limit_size` had up to Pulsar 2.7, which older tools still read and write.
    #[serde(default, deserialize_with = "maybe_whole")]
    limit: Option<i64>,
    #[serde(default, deserialize_with = "maybe_whole")]
    limit_size: Option<i64>,
    #[serde(default, deserialize_with = "maybe_whole")]
    limit_time: Option<i32>,
    policy: OverQuota,
}

impl BacklogQuota {
    pub fn new(bytes: i64, seconds: i32, policy: OverQuota) -> Self {
        Self {
            limit: Some(bytes),
            limit_size: Some(bytes),
            limit_time: Some(seconds),
            policy,
        }
    }

    fn quota<T>(&self, limit: T) -> Quota<T> {
        let action = match self.policy {
            OverQuota::Hold => QuotaAction::Hold,
            OverQuota::Fail => QuotaAction::Fail,
            OverQuota::Evict => QuotaAction::Evict,
        };
        Quota { limit, action }
    }

    pub fn on_size(&self) -> Option<Quota<u64>> {
        Some(self.quota(self.limit_size?.try_into().ok()?))
    }

    pub fn on_age(&self) -> Option<Quota<Duration>> {
        Some(self.quota(Duration::from_secs(positive(self.limit_time?)?)))
    }

    pub fn check_below(&self, retention: &Retention) -> Result<(), PolicyError> {
        fn below<T: PartialOrd + Default>(quota: Option<Quota<T>>, kept: Option<T>) -> bool {
            let both = quota.zip(kept);
            both.is_none_or(|(quota, kept)| kept == T::default() || quota.limit < kept)
        }
        let kept = retention.limits();
        require(
            below(self.on_size(), kept.bytes) && below(self.on_age(), kept.time),
            "a backlog quota must be below the retention: raise the retention or lower the quota",
        )
    }
}

impl PolicyValue for BacklogQuota {
    fn normalize(self) -> Result<Value, PolicyError> {
        let bytes = self.limit_size.or(self.limit);
        let limited = bytes.is_some() || self.limit_time.is_some();
        require(limited, "it needs limitSize or limitTime")?;
        let (bytes, seconds) = (bytes.unwrap_or(-1), self.limit_time.unwrap_or(-1));
        Ok(json!(Self::new(bytes, seconds, self.policy)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct InactiveTopics {
    #[serde(rename = "inactiveTopicDeleteMode")]
    pub mode: Option<DeleteMode>,
    #[serde(rename = "maxInactiveDurationSeconds")]
    #[serde(default, deserialize_with = "whole")]
    pub seconds: i32,
    #[serde(rename = "deleteWhileInactive", default)]
    pub enabled: bool,
}

impl InactiveTopics {
    pub fn inactivity(&self) -> Option<Inactivity> {
        let mode = match self.mode.filter(|_| self.enabled)? {
            DeleteMode::NoSubscriptions => InactiveMode::NoSubscriptions,
            DeleteMode::CaughtUp => InactiveMode::SubscriptionsCaughtUp,
        };
        let after = Duration::from_secs(self.seconds.try_into().ok()?);
        Some(Inactivity { mode, after })
    }
}

impl PolicyValue for InactiveTopics {
    fn normalize(self) -> Result<Value, PolicyError> {
        require(
            !self.enabled || self.inactivity().is_some(),
            "deleting needs inactiveTopicDeleteMode, and maxInactiveDurationSeconds of 0 or more",
        )?;
        Ok(json!(self))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DelayedDelivery {
    pub active: bool,
    /// How late a message may be. Delivery has no tick, so this is only shown.
    #[serde(default, deserialize_with = "whole")]
    pub tick_time: i64,
    /// The alias is the Go admin client's spelling.
    #[serde(default, deserialize_with = "whole", alias = "maxDelayInMillis")]
    pub max_delivery_delay_in_millis: i64,
}

impl DelayedDelivery {
    pub fn longest_delay(&self) -> Option<Duration> {
        positive(self.max_delivery_delay_in_millis).map(Duration::from_millis)
    }
}

impl PolicyValue for DelayedDelivery {
    fn normalize(self) -> Result<Value, PolicyError> {
        require(self.tick_time >= 0, "tickTime cannot be negative")?;
        Ok(json!(self))
    }
}

impl PolicyValue for Strategy {
    fn normalize(self) -> Result<Value, PolicyError> {
        Ok(json!((self != Self::Undefined).then_some(self)))
    }
}

impl From<Strategy> for Compatibility {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::AlwaysIncompatible => Self::AlwaysIncompatible,
            Strategy::AlwaysCompatible => Self::AlwaysCompatible,
            Strategy::Backward => Self::Backward,
            Strategy::Forward => Self::Forward,
            Strategy::Full | Strategy::Undefined => Self::Full,
            Strategy::BackwardTransitive => Self::BackwardTransitive,
            Strategy::ForwardTransitive => Self::ForwardTransitive,
            Strategy::FullTransitive => Self::FullTransitive,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum AutoUpdateStrategy {
    AutoUpdateDisabled,
    AlwaysCompatible,
    Backward,
    Forward,
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

impl PolicyValue for Option<AutoUpdateStrategy> {}
