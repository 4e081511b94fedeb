//! The web console: static files that use only the public API.

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("files/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "index.html" "style.css" "icon.svg" "api.js" "app.js" "browse.js" "chart.js" "cluster.js" "dom.js" "functions.js"
    "messages.js" "overview.js" "policies.js" "sql.js" "subscriptions.js" "topic.js"
};

/// Nothing inline runs, so text that became markup by mistake could still do nothing.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                          base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Its media type and content.
pub fn file(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, content) = FILES.iter().find(|it| it.0 == name)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((kind, content))
}
