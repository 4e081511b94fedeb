//! Finds a topic's partitions and opens one connection to each broker that owns some.

use super::{
    ClientError, MAX_REDIRECTS, ServiceUrl,
    connection::{Connection, Route},
    http,
    url::broker_address,
};
use crate::{
    names::TopicName,
    protocol::{
        Command,
        proto::{
            CommandLookupTopic, CommandPartitionedTopicMetadata,
            command_lookup_topic_response::LookupType,
        },
    },
};

const MAX_PARTITIONS: u32 = 100_000;

pub struct Located {
    pub connections: Vec<Connection>,
    /// Each partition, or the topic itself if it has none, with the index of its connection.
    pub partitions: Vec<(TopicName, usize)>,
}

pub async fn locate(url: &ServiceUrl, topic: &TopicName) -> Result<Located, ClientError> {
    let mut pool = Pool::default();
    let count = if url.http {
        http::partitions(url, topic).await?
    } else {
        pool.connect_to_service(url).await?;
        pool.partitions(topic).await?
    };
    let fault = |fault| ClientError::Protocol {
        address: url.addresses.join(","),
        fault,
    };
    let names = match count {
        0 => vec![topic.clone()],
        1..=MAX_PARTITIONS => (0..count)
            .map(|index| topic.partition(index))
            .collect::<Result<_, _>>()?,
        _ => return Err(fault(format!("{count} partitions are too many"))),
    };
    let mut routes = Vec::new();
    for name in &names {
        routes.push(if url.http {
            Route {
                address: broker_address(&http::owner(url, name).await?).map_err(fault)?,
                behind: None,
            }
        } else {
            pool.owner(name).await?
        });
    }
    pool.0.retain(|open| routes.contains(&open.route));
    let mut partitions = Vec::new();
    for (name, route) in names.into_iter().zip(routes) {
        partitions.push((name, pool.connect(route).await?));
    }
    Ok(Located {
        connections: pool.0,
        partitions,
    })
}

/// While a binary lookup runs, the first connection is the one to the service URL.
#[derive(Default)]
struct Pool(Vec<Connection>);

impl Pool {
    async fn connect(&mut self, route: Route) -> Result<usize, ClientError> {
        if let Some(index) = self.0.iter().position(|open| open.route == route) {
            return Ok(index);
        }
        self.0.push(Connection::open(route).await?);
        Ok(self.0.len() - 1)
    }

    async fn connect_to_service(&mut self, url: &ServiceUrl) -> Result<(), ClientError> {
        let mut outcome = Ok(());
        for address in url.addresses.iter().cloned() {
            let behind = None;
            outcome = self.connect(Route { address, behind }).await.map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn partitions(&mut self, topic: &TopicName) -> Result<u32, ClientError> {
        let service = &mut self.0[0];
        let question = |request_id| CommandPartitionedTopicMetadata {
            topic: topic.to_string(),
            request_id,
            ..Default::default()
        };
        match service.request(question).await? {
            Command::PartitionedMetadataResponse(answer) => Ok(answer.partitions()),
            other => Err(service.unexpected(&other)),
        }
    }

    async fn owner(&mut self, topic: &TopicName) -> Result<Route, ClientError> {
        let service_address = self.0[0].route.address.clone();
        let (mut asked, mut authoritative) = (0, false);
        for _ in 0..=MAX_REDIRECTS {
            let connection = &mut self.0[asked];
            let question = |request_id| CommandLookupTopic {
                topic: topic.to_string(),
                request_id,
                authoritative: Some(authoritative),
                ..Default::default()
            };
            let answer = match connection.request(question).await? {
                Command::LookupResponse(answer) => answer,
                other => return Err(connection.unexpected(&other)),
            };
            let broker = broker_address(answer.broker_service_url())
                .map_err(|fault| connection.fault(fault))?;
            let route = if answer.proxy_through_service_url() && broker != service_address {
                Route {
                    address: service_address.clone(),
                    behind: Some(broker),
                }
            } else {
                Route {
                    address: broker,
                    behind: None,
                }
            };
            if answer.response() == LookupType::Connect {
                return Ok(route);
            }
            authoritative = answer.authoritative();
            asked = self.connect(route).await?;
        }
        Err(self.0[asked].fault(format!("more than {MAX_REDIRECTS} lookup redirects")))
    }
}
