//! What a namespace has set for this cluster alone: Pulsar's `LocalPolicies`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    broker::{
        Broker, BrokerError, Policies,
        bundles::Bundles,
        catalog::{damaged, local_policies_path, namespace_path},
    },
    ledger::Affinity,
    metadata::Expect,
    names::NamespaceName,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalPolicies {
    /// They take the place of those that the namespace was created with.
    pub bundles: Bundles,
    #[serde(
        rename = "bookieAffinityGroup",
        skip_serializing_if = "Option::is_none"
    )]
    pub bookie_affinity: Option<BookieAffinity>,
    #[serde(
        rename = "namespaceAntiAffinityGroup",
        skip_serializing_if = "Option::is_none"
    )]
    pub anti_affinity: Option<String>,
    #[serde(default)]
    pub migrated: bool,
    #[serde(flatten)]
    other: Policies,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BookieAffinity {
    #[serde(
        rename = "bookkeeperAffinityGroupPrimary",
        skip_serializing_if = "Option::is_none"
    )]
    primary: Option<String>,
    #[serde(
        rename = "bookkeeperAffinityGroupSecondary",
        skip_serializing_if = "Option::is_none"
    )]
    secondary: Option<String>,
}

impl BookieAffinity {
    /// Each is a list with commas. `*` as the primary group means any.
    fn groups(&self) -> Option<Affinity> {
        let split = |list: &Option<String>| {
            let names = list.iter().flat_map(|it| it.split(',')).map(str::trim);
            Vec::from_iter(names.filter(|it| !it.is_empty()).map(str::to_owned))
        };
        let (primary, secondary) = (split(&self.primary), split(&self.secondary));
        (!primary.is_empty() && primary != ["*"]).then_some(Affinity { primary, secondary })
    }
}

type Change = Box<dyn FnOnce(&mut LocalPolicies) -> Result<(), BrokerError> + Send>;

impl Broker {
    pub async fn local_policies(&self, name: &NamespaceName) -> Result<LocalPolicies, BrokerError> {
        if let Some((local, _)) = self
            .0
            .catalog
            .read_cached(&local_policies_path(name))
            .await?
        {
            return Ok(local);
        }
        let stored = self.policies(name).await?.remove("bundles");
        let bundles = serde_json::from_value::<Option<Bundles>>(stored.unwrap_or(Value::Null));
        let bundles = bundles.map_err(|error| damaged(&namespace_path(name), error))?;
        Ok(LocalPolicies {
            bundles: bundles.map_or_else(|| Bundles::even(1), Ok)?,
            bookie_affinity: None,
            anti_affinity: None,
            migrated: false,
            other: Policies::new(),
        })
    }

    pub(in crate::broker) async fn affinity(
        &self,
        name: &NamespaceName,
    ) -> Result<Option<Affinity>, BrokerError> {
        let local = self
            .0
            .catalog
            .read_cached::<LocalPolicies>(&local_policies_path(name))
            .await?;
        Ok(local.and_then(|it| it.0.bookie_affinity?.groups()))
    }

    pub async fn change_local_policies(
        &self,
        name: NamespaceName,
        change: Change,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _namespace = broker.hold_namespace(&name).await?;
            let _turn = broker.tenancy_turn().await?;
            let mut local = broker.local_policies(&name).await?;
            change(&mut local)?;
            let path = local_policies_path(&name);
            broker.0.catalog.write(&path, &local, Expect::Any).await?;
            drop((_turn, _namespace));
            broker.retell(|log| *log.namespace() == name).await;
            Ok(())
        })
        .await
    }
}
