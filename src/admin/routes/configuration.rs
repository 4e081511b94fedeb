//! The broker's settings, and those of them that change while it runs.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use serde_json::{Value, json};

use super::names;
use crate::{
    admin::{
        error::{Refusal, Reply},
        extract::Segments,
        permission::Need,
        table::Routes,
    },
    broker::Broker,
    config::{ZooKeeperUrl, declarations},
};

const ROOT: &str = "/admin/v2/brokers/configuration";
/// The folder `metadata` of the data directory.
const METADATA_URL: &str = "sled:metadata";
/// No setting turns them off, but Dekaf hides a topic's policies unless it reads this.
const TOPIC_POLICIES: (&str, &str) = ("topicLevelPoliciesEnabled", "true");

pub fn add(routes: &mut Routes) {
    let need = Need::SuperUser;
    routes.at(ROOT).get(need, live_keys);
    routes.at(format!("{ROOT}/values")).get(need, stored);
    routes.at(format!("{ROOT}/runtime")).get(need, in_force);
    routes.at(format!("{ROOT}/{{key}}")).delete(need, change);
    routes
        .at(format!("{ROOT}/{{key}}/{{value}}"))
        .post(need, change);
    (routes.at("/admin/v2/brokers/internal-configuration")).get(need, internal);
}

async fn live_keys() -> Json<Vec<String>> {
    names(declarations().filter(|it| it.is_live).map(|it| it.key))
}

async fn stored(State(broker): State<Broker>) -> Reply<BTreeMap<String, String>> {
    Ok(Json(broker.stored_settings().await?))
}

async fn in_force(State(broker): State<Broker>) -> Json<BTreeMap<String, String>> {
    let config = broker.config();
    let pairs = declarations().map(|it| (it.key, config.text(it)));
    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
    Json(pairs.chain([TOPIC_POLICIES]).map(owned).collect())
}

/// Answers 200, which the Go client's tests compare.
async fn change(State(broker): State<Broker>, path: Segments) -> Result<(), Refusal> {
    let value = path.has("{value}").then(|| path.text("{value}"));
    let (key, value) = (path.text("{key}")?, value.transpose()?);
    Ok(broker.change_setting(key, value).await?)
}

/// Older clients read the same places under the names of ZooKeeper's days.
async fn internal(State(broker): State<Broker>) -> Json<Value> {
    let config = broker.config();
    let spell = |it: &ZooKeeperUrl| format!("zk:{}{}", it.servers, it.root);
    let main = config.metadata_store().map_or(METADATA_URL.into(), spell);
    let configuration = config.configuration_store().map_or(main.clone(), spell);
    let ledgers = config
        .ledger_store()
        .map(|it| format!("zk+hierarchical://{}{}", it.servers, it.root));
    Json(json!({
        "metadataStoreUrl": main,
        "zookeeperServers": main,
        "configurationMetadataStoreUrl": configuration,
        "configurationStoreServers": configuration,
        "bookkeeperMetadataServiceUri": ledgers.unwrap_or(format!("metadata-store:{METADATA_URL}")),
        "ledgersRootPath": "/ledgers",
    }))
}
