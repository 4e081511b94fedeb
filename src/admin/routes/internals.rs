//! A topic's ledgers and cursors.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
