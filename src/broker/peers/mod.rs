//! Calls between the brokers of a cluster. A call to oneself is a plain function call, so standalone
//! runs the same code.
//!
//! Requests and replies are JSON. During a rolling upgrade they pass between releases, so a field may
//! be added only with a default, and a call that changes its meaning takes a new name.

pub mod topics;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use super::{Broker, BrokerError, serving::Owner};
use crate::{client::Socket, cluster::Member, names::TopicName};

/// How long a call follows a log whose owner is changing or cannot be reached.
const PURSUIT_TIME: Duration = Duration::from_secs(25);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a broker that does not answer holds up a call to all.
const ROUND_TIME: Duration = Duration::from_secs(5);
/// How often a call under way checks that its broker is still a member.
const MEMBER_CHECK: Duration = Duration::from_millis(250);

#[async_trait]
pub trait Call: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    /// Letters and hyphens.
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    async fn run(self, broker: &Broker) -> Result<Self::Reply, BrokerError>;
}

/// One line of a table of calls.
pub struct Handler {
    name: &'static str,
    answer: fn(Broker, Bytes) -> BoxFuture<'static, Bytes>,
}

pub const fn handler<C: Call>() -> Handler {
    Handler {
        name: C::NAME,
        answer: |broker, request| {
            let answer = async move {
                let outcome = match serde_json::from_slice::<C>(&request) {
                    Ok(call) => call.run(&broker).await,
                    Err(why) => Err(unreadable(C::NAME, why)),
                };
                encode(&outcome.map_err(BrokerError::portable))
            };
            answer.boxed()
        },
    }
}

/// Declares calls, each with its name, its fields and what it does, and their table `CALLS`.
macro_rules! calls {
    ($(
        $(#[$doc:meta])*
        $call:ident $name:literal { $($field:ident: $type:ty),* } -> $reply:ty = |$broker:ident| $body:expr;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, serde::Serialize, serde::Deserialize)]
            pub(crate) struct $call { $(pub $field: $type),* }

            #[async_trait::async_trait]
            impl $crate::broker::peers::Call for $call {
                const NAME: &'static str = $name;
                type Reply = $reply;

                async fn run(self, $broker: &$crate::broker::Broker) -> Result<$reply, $crate::broker::BrokerError> {
                    let Self { $($field),* } = self;
                    $body
                }
            }
        )*

        pub(crate) const CALLS: &[$crate::broker::peers::Handler] = &[$($crate::broker::peers::handler::<$call>()),*];
    };
}
pub(crate) use calls;

const TABLES: &[&[Handler]] = &[
    topics::CALLS,
    super::following::CALLS,
    super::isolation::CALLS,
    super::serving::CALLS,
    super::txn::CALLS,
];

fn encode(value: &impl Serialize) -> Bytes {
    let encoded = serde_json::to_vec(value).or_else(|why| {
        let failure = BrokerError::Storage(format!("a call cannot be encoded: {why}"));
        serde_json::to_vec(&Err::<(), _>(failure))
    });
    encoded.expect("an error's text can be encoded").into()
}

fn unreadable(name: &str, why: serde_json::Error) -> BrokerError {
    BrokerError::Invalid(format!("call {name} between brokers is malformed: {why}"))
}

impl Broker {
    /// Carries out another broker's call, to its end even if the caller goes away. `None` for a name
    /// that this release does not know. `further` are the tables of the layers above.
    pub async fn answer(
        &self,
        name: &str,
        request: Bytes,
        further: &[&[Handler]],
    ) -> Option<Bytes> {
        let handler = TABLES
            .iter()
            .chain(further)
            .copied()
            .flatten()
            .find(|it| it.name == name)?;
        let answer = tokio::spawn((handler.answer)(self.clone(), request)).await;
        Some(answer.unwrap_or_else(|crash| {
            let failure = BrokerError::Unavailable(format!("the call was aborted: {crash}"));
            encode(&Err::<(), _>(failure))
        }))
    }

    /// One try. After `Unavailable` the call may or may not have been carried out.
    pub(crate) async fn ask<C: Call>(&self, to: &Member, call: C) -> Result<C::Reply, BrokerError> {
        let Some(seat) = self.0.seat.as_ref().filter(|_| to.id != self.id()) else {
            return call.run(self).await;
        };
        let reply = tokio::select! {
            reply = seat.transport.call(to, C::NAME, encode(&call)) => reply,
            () = self.departure(to) => Err("it has left the cluster".to_owned()),
        };
        let unreached = |why| format!("broker {} cannot be reached: {why}", to.id);
        let reply = reply.map_err(|why| BrokerError::Unavailable(unreached(why)))?;
        serde_json::from_slice(&reply).map_err(|why| unreadable(C::NAME, why))?
    }

    /// A connection of the binary protocol to another broker, for a client that is known here.
    pub async fn open_line(
        &self,
        to: &Member,
        guest: &str,
    ) -> Result<Box<dyn Socket>, BrokerError> {
        let opened = match &self.0.seat {
            Some(seat) => seat.transport.open_line(to, guest).await,
            None => Err("this broker is in no cluster".into()),
        };
        opened.map_err(|why| {
            BrokerError::Unavailable(format!("broker {} cannot be reached: {why}", to.id))
        })
    }

    /// A frozen or cut-off broker closes no socket, so only the end of its session ends the wait.
    pub async fn departure(&self, member: &Member) {
        loop {
            sleep(MEMBER_CHECK).await;
            if !self.members().iter().any(|it| it.id == member.id) {
                return;
            }
        }
    }

    /// Asks the log's owner, and in a cluster asks again for a while after `Elsewhere` or
    /// `Unavailable`. So the call must bear repeating. It never fails with `Elsewhere`.
    pub(crate) async fn ask_owner<C: Call>(
        &self,
        log: &TopicName,
        call: C,
    ) -> Result<C::Reply, BrokerError> {
        if !self.is_clustered() {
            return call.run(self).await;
        }
        let (deadline, mut pause) = (Instant::now() + PURSUIT_TIME, FIRST_PAUSE);
        loop {
            let outcome = match self.owner_of(log).await {
                Ok(Owner::Here) => call.clone().run(self).await,
                Ok(Owner::There(owner)) => self.ask(&owner, call.clone()).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(error @ (BrokerError::Elsewhere(_) | BrokerError::Unavailable(_))) => {
                    if Instant::now() >= deadline || self.check_running().is_err() {
                        return Err(BrokerError::Unavailable(error.to_string()));
                    }
                }
                outcome => return outcome,
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// One try with each other live broker, all at once and for a bounded time.
    pub(crate) async fn ask_others<C: Call>(
        &self,
        call: C,
    ) -> Vec<(Member, Result<C::Reply, BrokerError>)> {
        let others = self.members().into_iter().filter(|it| it.id != self.id());
        let ask = |member: Member| {
            let call = call.clone();
            async move {
                let late = |_| format!("broker {} did not answer in time", member.id);
                let reply = timeout(ROUND_TIME, self.ask(&member, call)).await;
                let reply = reply.map_err(late).map_err(BrokerError::Unavailable);
                (member, reply.and_then(|reply| reply))
            }
        };
        join_all(Vec::from_iter(others.map(ask))).await
    }

    /// As `ask_others`, and asks this broker too.
    pub(crate) async fn ask_all<C: Call>(
        &self,
        call: C,
    ) -> Vec<(Member, Result<C::Reply, BrokerError>)> {
        let (own, mut all) = tokio::join!(call.clone().run(self), self.ask_others(call));
        all.push((self.0.member.clone(), own));
        all
    }

    /// Asks the owner of each log, several at a time and even if one refuses.
    pub(crate) async fn ask_owners<C: Call>(
        &self,
        logs: Vec<TopicName>,
        call: impl Fn(TopicName) -> C + Sync,
    ) -> Result<Vec<(TopicName, C::Reply)>, BrokerError> {
        let call = &call;
        let ask = |log: TopicName| async move {
            let reply = self.ask_owner(&log, call(log.clone())).await?;
            Ok((log, reply))
        };
        super::lifecycle::for_all(logs, ask)
            .await
            .into_iter()
            .collect()
    }
}
