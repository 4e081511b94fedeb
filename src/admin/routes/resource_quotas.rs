//! `/admin/v2/resource-quotas`.

use axum::{Json, extract::State};

use crate::{
    admin::{
        error::{DONE, Done, Reply},
        extract::{Body, NamespacePath, Segments},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, clusters::ResourceQuota},
};

pub fn add(routes: &mut Routes) {
    let need = Need::SuperUser;
    routes
        .at("/admin/v2/resource-quotas")
        .get(need, read_default)
        .post(need, set_default);
    routes
        .at("/admin/v2/resource-quotas/{tenant}/{namespace}/{bundle}")
        .get(need, read)
        .post(need, set)
        .delete(need, delete);
}

async fn read_default(State(broker): State<Broker>) -> Reply<ResourceQuota> {
    Ok(Json(broker.default_resource_quota().await?))
}

async fn set_default(State(broker): State<Broker>, body: Body<ResourceQuota>) -> Done {
    let quota = body.required("the quota")?;
    broker.set_default_resource_quota(quota).await?;
    DONE
}

async fn read(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
) -> Reply<ResourceQuota> {
    let bundle = path.text("{bundle}")?;
    Ok(Json(broker.resource_quota(&namespace, &bundle).await?))
}

async fn set(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
    body: Body<ResourceQuota>,
) -> Done {
    let (bundle, quota) = (path.text("{bundle}")?, body.required("the quota")?);
    broker
        .set_resource_quota(namespace, bundle, Some(quota))
        .await?;
    DONE
}

async fn delete(
    State(broker): State<Broker>,
    NamespacePath(namespace): NamespacePath,
    path: Segments,
) -> Done {
    let bundle = path.text("{bundle}")?;
    broker.set_resource_quota(namespace, bundle, None).await?;
    DONE
}
