//! Geminga's own: queries over topics.

use axum::http::StatusCode;
#[cfg(feature = "sql")]
use axum::{Extension, extract::State, http::header::CONTENT_TYPE, response::IntoResponse};

use crate::admin::{error::Refusal, permission::Need, table::Routes};

pub fn add(routes: &mut Routes) {
    routes.at("/geminga/v1/sql").post(Need::EachTopic, query);
}

#[cfg(not(feature = "sql"))]
async fn query() -> Refusal {
    let reason = "this broker was built without SQL: build it with `cargo install --locked --path . --features sql`, \
                  or use the container image";
    Refusal::new(StatusCode::NOT_IMPLEMENTED, reason)
}

#[cfg(feature = "sql")]
async fn query(
    State(broker): State<crate::broker::Broker>,
    Extension(caller): Extension<crate::auth::Caller>,
    Extension(doors): Extension<std::sync::Arc<crate::admin::Doors>>,
    body: crate::admin::extract::Body<crate::sql::Request>,
) -> Result<impl IntoResponse, Refusal> {
    use futures_util::StreamExt;

    use crate::sql::SqlError;

    if !broker.config().doors.sql_enabled {
        return Err(Refusal::new(StatusCode::NOT_FOUND, "sqlEnabled is false"));
    }
    let lines = doors
        .sql
        .run(broker, caller, body.required("a query")?)
        .await;
    let lines = lines.map_err(|error| match error {
        SqlError::Broker(error) => error.into(),
        SqlError::Query(reason) => Refusal::bad_request(reason),
        busy @ SqlError::Busy(_) => Refusal::new(StatusCode::TOO_MANY_REQUESTS, busy.to_string()),
    })?;
    let body = axum::body::Body::from_stream(lines.map(Ok::<_, std::convert::Infallible>));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body))
}
