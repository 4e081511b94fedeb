//! Publishing over REST.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
