//! What tenants share or are capped at: `/admin/v2/resourcegroups`, and a tenant's `storageQuota`.

use axum::{Json, extract::State};
use serde::Deserialize;

use crate::{
    admin::{
        error::{DONE, Done, Reply},
        extract::{Body, Segments, TenantPath},
        permission::Need,
        table::Routes,
    },
    broker::{
        Broker,
        isolation::{ResourceGroup, StorageQuota},
    },
};

pub fn add(routes: &mut Routes) {
    routes
        .at("/admin/v2/resourcegroups")
        .get(Need::SuperUser, groups);
    routes
        .at("/admin/v2/resourcegroups/{group}")
        .get(Need::SuperUser, group)
        .put(Need::SuperUser, set_group)
        .delete(Need::SuperUser, delete_group);
    routes
        .at("/admin/v2/tenants/{tenant}/storageQuota")
        .get(Need::TenantAdmin, quota)
        .post(Need::SuperUser, set_quota)
        .delete(Need::SuperUser, delete_quota);
}

async fn groups(State(broker): State<Broker>) -> Reply<Vec<String>> {
    Ok(Json(broker.resource_groups().await?))
}

async fn group(State(broker): State<Broker>, path: Segments) -> Reply<ResourceGroup> {
    Ok(Json(broker.resource_group(&path.text("{group}")?).await?))
}

async fn set_group(
    State(broker): State<Broker>,
    path: Segments,
    body: Body<ResourceGroup>,
) -> Done {
    let (name, rates) = (path.text("{group}")?, body.required("the group's rates")?);
    broker.set_resource_group(name, rates).await?;
    DONE
}

async fn delete_group(State(broker): State<Broker>, path: Segments) -> Done {
    broker.delete_resource_group(path.text("{group}")?).await?;
    DONE
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cap {
    limit_bytes: i64,
}

async fn quota(
    State(broker): State<Broker>,
    TenantPath(tenant): TenantPath,
) -> Reply<StorageQuota> {
    Ok(Json(broker.storage_quota(&tenant).await?))
}

async fn set_quota(
    State(broker): State<Broker>,
    TenantPath(tenant): TenantPath,
    body: Body<Cap>,
) -> Done {
    let cap = body.required("an object with limitBytes")?;
    broker
        .set_storage_quota(tenant, Some(cap.limit_bytes))
        .await?;
    DONE
}

async fn delete_quota(State(broker): State<Broker>, TenantPath(tenant): TenantPath) -> Done {
    broker.set_storage_quota(tenant, None).await?;
    DONE
}
