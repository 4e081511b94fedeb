//! The calls about topics and their partitions.

use super::Handler;

pub const CALLS: &[Handler] = &[];
