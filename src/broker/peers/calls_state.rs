//! The calls about policies, grants, schemas, shared limits and transactions.

use super::Handler;

pub const CALLS: &[Handler] = &[];
