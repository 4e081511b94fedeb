//! `/admin/v2/tenants`.

use axum::{Json, extract::State};

use crate::{
    admin::{
        error::{DONE, Done, Reply},
        extract::{Body, Options, TenantPath},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, Tenant},
};

pub fn add(routes: &mut Routes) {
    routes.at("/admin/v2/tenants").get(Need::SuperUser, list);
    routes
        .at("/admin/v2/tenants/{tenant}")
        .get(Need::SuperUser, read)
        .put(Need::SuperUser, create)
        .post(Need::SuperUser, update)
        .delete(Need::SuperUser, delete);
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
    match options.flag("force")? {
        true => broker.force_delete_tenant(name).await?,
        false => broker.delete_tenant(name).await?,
    }
    DONE
}
