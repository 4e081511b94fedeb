//! Choices that settings and policies spell alike.

use serde::{Deserialize, Serialize};

use super::value::Value;

macro_rules! choices {
    ($($(#[$about:meta])* $name:ident { $($variant:ident = $text:literal $(| $older:literal)?,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $(#[serde(rename = $text $(, alias = $older)?)] $variant,)* }

        impl Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($text) { return Ok(Self::$variant); })*
                Err(format!("one of {}", [$($text),*].join(", ")))
            }
        }
    )*};
}

choices! {
    OverQuota {
        Hold = "producer_request_hold",
        Fail = "producer_exception",
        Evict = "consumer_backlog_eviction",
    }
    DeleteMode {
        NoSubscriptions = "delete_when_no_subscriptions",
        CaughtUp = "delete_when_subscriptions_caught_up",
    }
    SubscriptionKind {
        Exclusive = "Exclusive",
        Shared = "Shared",
        Failover = "Failover",
        KeyShared = "Key_Shared",
    }
    SplitAlgorithm {
        Range = "range_equally_divide",
        TopicCount = "topic_count_equally_divide",
        Positions = "specified_positions_divide",
        Flow = "flow_or_qps_equally_divide",
    }
    /// The second spelling is that of the older auto-update strategy.
    Strategy {
        Undefined = "UNDEFINED",
        AlwaysIncompatible = "ALWAYS_INCOMPATIBLE" | "AutoUpdateDisabled",
        AlwaysCompatible = "ALWAYS_COMPATIBLE" | "AlwaysCompatible",
        Backward = "BACKWARD" | "Backward",
        Forward = "FORWARD" | "Forward",
        Full = "FULL" | "Full",
        BackwardTransitive = "BACKWARD_TRANSITIVE" | "BackwardTransitive",
        ForwardTransitive = "FORWARD_TRANSITIVE" | "ForwardTransitive",
        FullTransitive = "FULL_TRANSITIVE" | "FullTransitive",
    }
}

impl SubscriptionKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "Exclusive",
            Self::Shared => "Shared",
            Self::Failover => "Failover",
            Self::KeyShared => "Key_Shared",
        }
    }
}
