//! The paths of admin API v1, where a namespace has a cluster part. Each is served by its twin under
//! `/admin/v2` or `/lookup/v2/topic`, with `cluster/namespace` as one escaped segment.

/// Marks a request that came by such a path.
#[derive(Clone, Copy)]
pub struct Legacy;

/// `None` for a path that is not of version 1.
pub fn current_path(path: &str) -> Option<String> {
    let (root, rest) = match path.strip_prefix("/lookup/v2/destination/") {
        Some(rest) => ("/lookup/v2/topic", rest),
        None => ("/admin/v2", path.strip_prefix("/admin/")?),
    };
    match rest.splitn(4, '/').collect::<Vec<_>>()[..] {
        ["v2" | "v3", ..] => None,
        [
            kind @ ("namespaces" | "persistent" | "non-persistent" | "schemas" | "resource-quotas"),
            tenant,
            cluster,
            tail,
        ] => Some(format!("{root}/{kind}/{tenant}/{cluster}%2F{tail}")),
        // It would be taken for a namespace.
        ["namespaces", _, _] => None,
        ["properties", ..] => Some(format!("{root}/tenants{}", &rest["properties".len()..])),
        _ => Some(format!("{root}/{rest}")),
    }
}
