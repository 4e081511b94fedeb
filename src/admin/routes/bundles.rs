//! A namespace's bundles, and what is done to all the topics of one or of a namespace.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
