//! `/admin/v2/resource-quotas`.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
