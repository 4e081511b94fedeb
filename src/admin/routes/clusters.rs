//! `/admin/v2/clusters`.

use axum::{Json, extract::State, http::Uri};
use serde_json::Value;

use crate::{
    admin::{
        error::{DONE, Done, Refusal, Reply},
        extract::{Body, ClusterPath},
        permission::Need,
        table::Routes,
    },
    broker::{Broker, Cluster},
};

const URL_SCHEMES: [(&str, &str); 4] = [
    ("serviceUrl", "http"),
    ("serviceUrlTls", "https"),
    ("brokerServiceUrl", "pulsar"),
    ("brokerServiceUrlTls", "pulsar+ssl"),
];

pub fn add(routes: &mut Routes) {
    routes.at("/admin/v2/clusters").get(Need::AnyRole, list);
    routes
        .at("/admin/v2/clusters/{cluster}")
        .get(Need::SuperUser, read)
        .put(Need::SuperUser, create)
        .post(Need::SuperUser, update)
        .delete(Need::SuperUser, delete);
}

async fn list(State(broker): State<Broker>) -> Reply<Vec<String>> {
    Ok(Json(broker.clusters().await?))
}

async fn read(State(broker): State<Broker>, ClusterPath(name): ClusterPath) -> Reply<Cluster> {
    Ok(Json(broker.cluster(&name).await?))
}

async fn create(
    State(broker): State<Broker>,
    ClusterPath(name): ClusterPath,
    body: Body<Cluster>,
) -> Done {
    broker.create_cluster(name, checked(body)?).await?;
    DONE
}

async fn update(
    State(broker): State<Broker>,
    ClusterPath(name): ClusterPath,
    body: Body<Cluster>,
) -> Done {
    broker.update_cluster(name, checked(body)?).await?;
    DONE
}

async fn delete(State(broker): State<Broker>, ClusterPath(name): ClusterPath) -> Done {
    broker.delete_cluster(name).await?;
    DONE
}

fn checked(body: Body<Cluster>) -> Result<Cluster, Refusal> {
    let mut cluster = body.required("the cluster's URLs")?;
    cluster.retain(|_, value| !value.is_null());
    for (field, scheme) in URL_SCHEMES {
        if cluster.get(field).is_some_and(|url| !is_url(url, scheme)) {
            let reason = format!("{field} must look like {scheme}://host:port");
            return Err(Refusal::bad_request(reason));
        }
    }
    Ok(cluster)
}

/// Go sends an unset URL as an empty one. Several hosts may follow one scheme.
fn is_url(value: &Value, scheme: &str) -> bool {
    let is_host = |host| format!("{scheme}://{host}").parse::<Uri>().is_ok();
    value
        .as_str()
        .is_some_and(|url| match url.split_once("://") {
            Some((given, hosts)) => given == scheme && hosts.split([',', ';']).all(is_host),
            None => url.is_empty(),
        })
}
