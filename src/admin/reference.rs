//! Keeps `docs/admin-routes.md` equal to the table of routes, and the table free of ambiguity. The
//! test of permissions in `tests/security` walks that page.

use std::collections::BTreeMap;

use axum::http::Method;

use super::{
    ROUTES,
    permission::Need,
    table::{Action, Route},
};
use crate::{fixtures::keep_current, names::Domain};

const HEAD: &str = "\
# Admin routes

<!-- This page is generated from src/admin. -->

Every route, with the permission that it asks for; [security.md](security.md) says who has each. `{domain}` is
`persistent` or `non-persistent`. The last column names what a route refuses with 501. Paths of version 1 are served
by their twins here.

| Path | Methods | Permission | Not supported |
|---|---|---|---|
";

fn describe(need: Need) -> &'static str {
    match need {
        Need::Nothing => "none",
        Need::Scrape => "metrics",
        Need::AnyRole => "any role",
        Need::Lookup => "look up",
        Need::Produce => "produce",
        Need::Consume => "use the subscription",
        Need::Inspect => "consume",
        Need::EachTopic => "consume each topic in the body",
        Need::ListTopics => "list topics",
        Need::ConsumeNamespace => "consume the namespace",
        Need::Functions => "functions",
        Need::TenantAdmin => "tenant admin",
        Need::NamedTenantAdmin => "admin of the body's tenant",
        Need::TransactionOwner => "the transaction's role",
        Need::SuperUser => "super user",
    }
}

#[test]
fn the_page_of_routes_is_current() {
    let routes = &*ROUTES;
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for route in routes.iter() {
        let refused = match route.action {
            Action::Handle(_) => "",
            Action::Refuse(what) => what,
        };
        let row = (&*route.pattern.0, describe(route.need), refused);
        rows.entry(row).or_default().push(route.method.as_str());
    }
    let mut wanted = HEAD.to_owned();
    for ((path, need, refused), methods) in rows {
        wanted += &format!(
            "| `{path}` | {} | {need} | {refused} |\n",
            methods.join(" ")
        );
    }
    keep_current("docs/admin-routes.md", |_| wanted);
}

/// Whether they have the same words in the same places. Any others are told apart by their rank.
fn are_ambiguous(first: &str, second: &str) -> bool {
    let is_name = |segment: &str| segment.starts_with('{');
    let mut pairs = first.split('/').zip(second.split('/'));
    pairs.all(|(one, other)| one == other || (is_name(one) && is_name(other)))
        && first.split('/').count() == second.split('/').count()
}

#[test]
fn of_two_routes_with_as_much_literal_text_the_earlier_text_wins() {
    let routes = &*ROUTES;
    let path = "/admin/v2/namespaces/a/n/clearBacklog/clearBacklog";
    let found = routes.find(&Method::POST, path).unwrap();
    assert!(found.pattern.0.ends_with("/clearBacklog/{subscription}"));
}

#[test]
fn no_two_routes_are_ambiguous() {
    assert!(are_ambiguous("/x/{a}", "/x/{b}"));
    assert!(!are_ambiguous("/x/{a}", "/x/word") && !are_ambiguous("/x/one", "/x/two"));
    let routes = &*ROUTES;
    let spell =
        |route: &Route| Domain::ALL.map(|it| route.pattern.0.replace("{domain}", it.as_str()));
    let routes = Vec::from_iter(routes.iter().map(|route| (&route.method, spell(route))));
    let mut clashes = Vec::new();
    for (index, (method, paths)) in routes.iter().enumerate() {
        for (_, others) in routes[..index].iter().filter(|it| it.0 == *method) {
            if (paths.iter()).any(|path| others.iter().any(|other| are_ambiguous(path, other))) {
                clashes.push(format!("{method} {} and {}", paths[0], others[0]));
            }
        }
    }
    assert!(clashes.is_empty(), "{clashes:#?}");
}
