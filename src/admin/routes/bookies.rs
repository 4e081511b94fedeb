//! `/admin/v2/bookies`.

use axum::{Json, extract::State, http::StatusCode};
use serde_json::{Value, json};

use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, Options, Segments},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker,
        clusters::{Placement, Racks},
    },
};

pub fn add(routes: &mut Routes) {
    let need = Need::SuperUser;
    routes.at("/admin/v2/bookies/all").get(need, list);
    routes.at("/admin/v2/bookies/racks-info").get(need, racks);
    routes
        .at("/admin/v2/bookies/racks-info/{bookie}")
        .get(need, read)
        .post(need, set)
        .delete(need, delete);
}

async fn list(State(broker): State<Broker>) -> Reply<Value> {
    let ids = broker.bookie_ids().await?;
    let bookies = Vec::from_iter(ids.iter().map(|id| json!({ "bookieId": id })));
    Ok(Json(json!({ "bookies": bookies })))
}

async fn racks(State(broker): State<Broker>) -> Reply<Racks> {
    Ok(Json(broker.racks().await?))
}

async fn read(State(broker): State<Broker>, path: Segments) -> Reply<Placement> {
    Ok(Json(broker.rack(&path.text("{bookie}")?).await?))
}

async fn set(
    State(broker): State<Broker>,
    path: Segments,
    options: Options,
    body: Body<Placement>,
) -> Done {
    let no_group = || Refusal::new(StatusCode::PRECONDITION_FAILED, "the request needs ?group=");
    let group = options.text("group").ok_or_else(no_group)?.to_owned();
    let place = (group, body.required("the bookie's rack")?);
    broker.set_rack(path.text("{bookie}")?, Some(place)).await?;
    DONE
}

async fn delete(State(broker): State<Broker>, path: Segments) -> Done {
    broker.set_rack(path.text("{bookie}")?, None).await?;
    DONE
}
