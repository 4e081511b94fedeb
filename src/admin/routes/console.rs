//! The console's files. They hold no data, so they need no credentials.

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};

use crate::{
    admin::{error::Refusal, extract::Segments, permission::Need, table::Routes},
    broker::Broker,
    console,
};

pub fn add(routes: &mut Routes) {
    routes.at("/").get(Need::Nothing, file);
    routes.at("/console/{file}").get(Need::Nothing, file);
}

async fn file(State(broker): State<Broker>, path: Segments) -> Result<impl IntoResponse, Refusal> {
    let name = if path.has("{file}") {
        path.text("{file}")?
    } else {
        "index.html".into()
    };
    let missing = |reason| Refusal::new(StatusCode::NOT_FOUND, reason);
    if !broker.config().doors.console_enabled {
        return Err(missing("webConsoleEnabled is false"));
    }
    let (kind, content) =
        console::file(&name).ok_or_else(|| missing("the console has no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, console::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, content))
}
