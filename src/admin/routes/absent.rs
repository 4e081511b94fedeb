//! Pulsar's routes for what Geminga lacks.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
