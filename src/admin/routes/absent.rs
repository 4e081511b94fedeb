//! Pulsar's routes for what Geminga lacks. Any other path under `/admin` gets 501 as well; these are
//! the ones that tools try first, with a reason that names the feature.

use axum::http::Method;

use super::TOPIC;
use crate::admin::{permission::Need, table::Routes};

const READ: &[Method] = &[Method::GET];
const ALL: &[Method] = &[Method::GET, Method::PUT, Method::POST, Method::DELETE];
const CONNECTORS: &str = "Pulsar IO sources and sinks";
const PACKAGES: &str = "package management";

pub fn add(routes: &mut Routes) {
    let shadows = routes.at(format!("{TOPIC}/shadowTopics"));
    let methods = [Method::GET, Method::PUT, Method::DELETE];
    shadows.refuse(&methods, Need::TenantAdmin, "shadow topics");
    for path in ["worker/leader/drain", "worker/rebalance"] {
        let at = routes.at(format!("/admin/v2/{path}"));
        at.refuse(
            &[Method::GET, Method::PUT],
            Need::SuperUser,
            "moving functions by hand",
        );
    }
    // pulsar-manager uses the singular.
    for (root, feature) in [
        ("sources", CONNECTORS),
        ("source", CONNECTORS),
        ("sinks", CONNECTORS),
        ("sink", CONNECTORS),
        ("packages/{kind}", PACKAGES),
    ] {
        let list = format!("/admin/v3/{root}/{{tenant}}/{{namespace}}");
        routes.at(&list).refuse(READ, Need::TenantAdmin, feature);
        (routes.at(format!("{list}/{{name}}"))).refuse(ALL, Need::TenantAdmin, feature);
    }
}
