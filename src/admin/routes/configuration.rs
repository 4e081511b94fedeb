//! The broker's settings, and those of them that change while it runs.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
