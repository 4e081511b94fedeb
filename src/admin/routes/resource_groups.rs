//! `/admin/v2/resourcegroups`.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
