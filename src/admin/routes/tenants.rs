//! `/admin/v2/tenants`.

use axum::{Json, Router, extract::State, routing::get};

use super::refuse_force;
use crate::{
    admin::{
        error::{DONE, Done, Reply},
        extract::{Body, Options, TenantPath},
    },
    broker::{Broker, Tenant},
};

pub fn routes() -> Router<Broker> {
    let one = get(read).put(create).post(update).delete(delete);
    Router::new()
        .route("/admin/v2/tenants", get(list))
        .route("/admin/v2/tenants/{tenant}", one)
}

async fn list(State(broker): State<Broker>) -> Reply<Vec<String>> {
    Ok(Json(broker.tenants().await?))
}

async fn read(State(broker): State<Broker>, TenantPath(name): TenantPath) -> Reply<Tenant> {
    Ok(Json(broker.tenant(&name).await?))
}

async fn create(
    State(broker): State<Broker>,
    TenantPath(name): TenantPath,
    Body(info): Body<Tenant>,
) -> Done {
    let mut info = info.unwrap_or_default();
    info.other.clear();
    broker.create_tenant(name, info).await?;
    DONE
}

async fn update(
    State(broker): State<Broker>,
    TenantPath(name): TenantPath,
    Body(info): Body<Tenant>,
) -> Done {
    broker.update_tenant(name, info.unwrap_or_default()).await?;
    DONE
}

async fn delete(
    State(broker): State<Broker>,
    TenantPath(name): TenantPath,
    options: Options,
) -> Done {
    refuse_force(&options, "tenant")?;
    broker.delete_tenant(name).await?;
    DONE
}
