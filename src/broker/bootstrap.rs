//! What a first start creates. The setup record is written last, so a crash repeats the work and
//! a later start leaves alone whatever the user has deleted or changed.

use futures_util::future::try_join3;
use serde::{Deserialize, Serialize};

use super::{
    BrokerError, Cluster, NamespaceSpec, Tenant,
    catalog::{self, Catalog, FORMAT, SETUP},
};
use crate::{
    cluster::Urls,
    metadata::{Expect, MetadataError},
    names::{NamespaceName, check_entity_name},
};

const DEFAULT_BUNDLES: u32 = 4;

/// How the broker last presented itself.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Setup {
    format: u32,
    cluster: String,
    service_url: String,
    broker_service_url: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    service_url_tls: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    broker_service_url_tls: String,
    /// The URLs of a cluster are its first broker's, until an operator gives others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_clustered: bool,
}

/// Several brokers may do this at once.
pub async fn prepare(
    catalog: &Catalog,
    cluster: &str,
    own: &Urls,
    is_clustered: bool,
) -> Result<(), BrokerError> {
    loop {
        match try_prepare(catalog, cluster, own, is_clustered).await {
            Err(BrokerError::Metadata(MetadataError::Conflict(_))) if is_clustered => {}
            outcome => return outcome,
        }
    }
}

async fn try_prepare(
    catalog: &Catalog,
    cluster: &str,
    own: &Urls,
    is_clustered: bool,
) -> Result<(), BrokerError> {
    check_entity_name("cluster", cluster)?;
    let setup = Setup {
        is_clustered,
        format: FORMAT,
        cluster: cluster.to_owned(),
        service_url: own.http_url.clone(),
        broker_service_url: own.broker_url.clone(),
        service_url_tls: own.http_url_tls.clone(),
        broker_service_url_tls: own.broker_url_tls.clone(),
    };
    let expect = match catalog.read_own::<Setup>(SETUP).await? {
        Some((last, _)) if last == setup => return Ok(()),
        Some((last, _)) if last.cluster != cluster => {
            return Err(BrokerError::Invalid(format!(
                "clusterName is {cluster}, but the data belongs to cluster {0}: set \
                 clusterName={0} or use other data",
                last.cluster
            )));
        }
        Some((last, _)) if last.is_clustered && is_clustered => return Ok(()),
        Some((_, version)) => {
            advertise(catalog, &setup, true).await?;
            Expect::Version(version)
        }
        None => {
            try_join3(
                advertise(catalog, &setup, !is_clustered),
                create_defaults(catalog, cluster, "public", "default"),
                create_defaults(catalog, cluster, "pulsar", "system"),
            )
            .await?;
            Expect::Absent
        }
    };
    catalog.write(SETUP, &setup, expect).await?;
    Ok(())
}

async fn advertise(catalog: &Catalog, setup: &Setup, overwrites: bool) -> Result<(), BrokerError> {
    let path = catalog::cluster_path(&setup.cluster);
    let (mut cluster, expect) = match catalog.read::<Cluster>(&path).await? {
        Some(_) if !overwrites => return Ok(()),
        Some((cluster, version)) => (cluster, Expect::Version(version)),
        None => (Cluster::new(), Expect::Absent),
    };
    for (field, url) in [
        ("serviceUrl", &setup.service_url),
        ("serviceUrlTls", &setup.service_url_tls),
        ("brokerServiceUrl", &setup.broker_service_url),
        ("brokerServiceUrlTls", &setup.broker_service_url_tls),
    ] {
        match url.as_str() {
            "" => cluster.remove(field),
            url => cluster.insert(field.into(), url.into()),
        };
    }
    catalog.write(&path, &cluster, expect).await?;
    Ok(())
}

async fn create_defaults(
    catalog: &Catalog,
    cluster: &str,
    tenant: &str,
    namespace: &str,
) -> Result<(), BrokerError> {
    let info = Tenant {
        allowed_clusters: vec![cluster.to_owned()],
        ..Tenant::default()
    };
    catalog.create(&catalog::tenant_path(tenant), &info).await?;
    let path = catalog::namespace_path(&NamespaceName::new(tenant, namespace)?);
    let policies = NamespaceSpec::default().into_policies(cluster, DEFAULT_BUNDLES)?;
    catalog.create(&path, &policies).await?;
    Ok(())
}
