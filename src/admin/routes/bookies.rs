//! `/admin/v2/bookies`.

use crate::admin::table::Routes;

pub fn add(_routes: &mut Routes) {}
