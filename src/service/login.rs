//! A connection's credentials: checked at CONNECT, and asked for again once they have expired.
//! A connection keeps one method and one role for life.
//!
//! A proxy brings its own credentials and its client's role. If the client's credentials are checked
//! too, they are the ones that expire and are renewed, as in Pulsar.

use std::{future::pending, sync::Arc, time::Duration};

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::{
    Door,
    connection::{Connection, Fault, SERVER_VERSION},
};
use crate::{
    auth::{Authenticator, Caller, Origin, Rejection},
    protocol::proto::{AuthData, CommandAuthChallenge, CommandAuthResponse, CommandConnect},
};

/// The challenge on which the Java client fetches new credentials.
const REFRESH: &[u8] = b"PulsarAuthRefresh";
/// The principal with which Pulsar's WebSocket service says that it acts for itself.
const NO_PRINCIPAL: &str = "__websocket_dummy_original_principle";

pub(super) struct Login {
    authenticator: Arc<Authenticator>,
    /// `None` for credentials that never expire.
    renewal: Option<Renewal>,
}

struct Renewal {
    method: String,
    /// Whom the present credentials stand for, and until when.
    holder: Caller,
    checks: Interval,
    can_refresh: bool,
    challenged: bool,
}

impl Login {
    pub async fn check(
        door: &Door,
        origin: &Origin,
        connect: &CommandConnect,
    ) -> Result<(Self, Caller), Fault> {
        let (authenticator, config) = (&door.authenticator, door.broker.config());
        let mut login = Self {
            authenticator: authenticator.clone(),
            renewal: None,
        };
        // A door that vouches for a client sees to its expiry too.
        if !authenticator.is_enabled() || origin.vouched.is_some() {
            return Ok((login, origin.vouched.clone().unwrap_or_default()));
        }
        let (mut method, now_ms) = (connect.auth_method_name(), door.broker.clock().now_ms());
        let own = (authenticator.authenticate(method, connect.auth_data(), origin, now_ms)).await?;
        let flags = connect.feature_flags.unwrap_or_default();
        let (mut holder, mut can_refresh) = (own.clone(), flags.supports_auth_refresh());
        let caller = match connect.original_principal() {
            NO_PRINCIPAL => Ok(own),
            "" => authenticator.forward(own, None),
            _ if config.security.authenticate_original_auth_data => {
                method = connect.original_auth_method();
                let data = connect.original_auth_data().as_bytes();
                holder = (authenticator.authenticate(method, data, origin, now_ms)).await?;
                authenticator.forward(own, Some(holder.clone()))
            }
            principal => {
                // The proxy would hand a challenge to its client.
                can_refresh = false;
                authenticator.forward(own, Some(Caller::named(principal)?))
            }
        };
        let caller = caller.map_err(|why| Fault::Misrepresented(why.0))?;
        if holder.can_expire() {
            let seconds = config.security.authentication_refresh_check_seconds;
            let period = Duration::from_secs(seconds.into());
            let mut checks = interval_at(Instant::now() + period, period);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            login.renewal = Some(Renewal {
                method: method.to_owned(),
                holder,
                checks,
                can_refresh,
                challenged: false,
            });
        }
        Ok((login, caller))
    }

    /// Resolves when it is time for `check_expiry`.
    pub async fn due(&mut self) {
        match &mut self.renewal {
            Some(renewal) => drop(renewal.checks.tick().await),
            None => pending().await,
        }
    }
}

impl Connection {
    pub(super) fn check_expiry(&mut self) -> Result<(), Fault> {
        let (renewal, now_ms) = (self.login.renewal.as_mut(), self.broker.clock().now_ms());
        let Some(renewal) = renewal.filter(|it| it.holder.is_expired(now_ms)) else {
            return Ok(());
        };
        if renewal.challenged || !renewal.can_refresh {
            return Err(Rejection("the credentials have expired").into());
        }
        renewal.challenged = true;
        renewal.checks.reset();
        self.peer.send(&CommandAuthChallenge {
            server_version: Some(SERVER_VERSION.to_owned()),
            challenge: Some(AuthData {
                auth_method_name: Some(renewal.method.clone()),
                auth_data: Some(REFRESH.into()),
            }),
            protocol_version: Some(self.handshake.protocol_version),
        });
        Ok(())
    }

    /// Success gets no reply.
    pub(super) async fn renew(&mut self, answer: CommandAuthResponse) -> Result<(), Fault> {
        let renewal = self.login.renewal.take();
        let mut renewal = renewal.ok_or(Fault::Unexpected("AUTH_RESPONSE"))?;
        let (authenticator, origin) = (self.login.authenticator.clone(), self.origin.clone());
        let (given, now_ms) = (
            answer.response.unwrap_or_default(),
            self.broker.clock().now_ms(),
        );
        let check = authenticator.authenticate(&renewal.method, given.auth_data(), &origin, now_ms);
        let holder = self.wait(check).await?;
        if holder.role() != renewal.holder.role() {
            return Err(Rejection("the new credentials are for another role").into());
        }
        (renewal.holder, renewal.challenged) = (holder, false);
        self.login.renewal = Some(renewal);
        Ok(())
    }
}
