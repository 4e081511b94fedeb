//! `/admin/v2/broker-stats`.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
