//! Policies that repeat at broker, namespace and topic level.
//!
//! Each is declared once, in `declared`. Its routes, its place in the stored records and its
//! resolution follow from that: a topic's own value, else its namespace's, else the broker's setting.

mod choices;
mod declared;
mod layers;
mod offload;
mod rates;
mod record;
mod resolved;
mod values;

pub use declared::{POLICIES, REPLICATION};
pub use layers::{Layers, Level};
pub use offload::{check_offload_settings, reserved_field};
pub use record::{Policy, PolicyError, Record, Refers, Route, Shape, Unset, Verb};
pub use resolved::{
    AutoTopic, Compatibility, InactiveMode, Inactivity, Limits, Placement, Quota, QuotaAction,
    Rate, SchemaPolicy, TopicPolicy,
};
