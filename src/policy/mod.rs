//! Policies that repeat at broker, namespace and topic level.
//!
//! Each is declared once, in `declared`. Its routes, its place in the stored records and its
//! resolution follow from that: a topic's own value, else its namespace's, else the broker's setting.

mod declared;
mod record;
mod resolved;
mod values;

pub use declared::POLICIES;
pub use record::{Layers, Policy, PolicyError, Record, Route, Unset, Verb};
pub use resolved::{
    AutoTopic, Compatibility, InactiveMode, Inactivity, Limits, Quota, QuotaAction, Rate, Rates,
    SchemaPolicy, TopicPolicy,
};
