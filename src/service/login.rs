//! A connection's credentials: checked at CONNECT, and asked for again once they have expired.
//! A connection keeps one method and one role for life.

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

pub(super) struct Login {
    authenticator: Arc<Authenticator>,
    /// `None` for credentials that never expire.
    renewal: Option<Renewal>,
}

struct Renewal {
    method: String,
    checks: Interval,
    client_can_refresh: bool,
    challenged: bool,
}

impl Login {
    pub fn check(
        door: &Door,
        origin: &Origin,
        connect: &CommandConnect,
    ) -> Result<(Self, Caller), Rejection> {
        let mut login = Self {
            authenticator: door.authenticator.clone(),
            renewal: None,
        };
        login.refuse_forwarded([connect.original_principal(), connect.original_auth_data()])?;
        let (method, now_ms) = (connect.auth_method_name(), door.broker.clock().now_ms());
        let caller =
            (door.authenticator).authenticate(method, connect.auth_data(), origin, now_ms)?;
        if caller.can_expire() {
            let seconds = door
                .broker
                .config()
                .security
                .authentication_refresh_check_seconds;
            let period = Duration::from_secs(seconds.into());
            let mut checks = interval_at(Instant::now() + period, period);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let flags = connect.feature_flags.unwrap_or_default();
            login.renewal = Some(Renewal {
                method: method.to_owned(),
                checks,
                client_can_refresh: flags.supports_auth_refresh(),
                challenged: false,
            });
        }
        Ok((login, caller))
    }

    /// Takes the fields in which a proxy names its own client.
    pub fn refuse_forwarded(&self, fields: [&str; 2]) -> Result<(), Rejection> {
        if self.authenticator.is_enabled() && fields != ["", ""] {
            return Err(Rejection::FORWARDED);
        }
        Ok(())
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
        let expired = self.caller.is_expired(self.broker.clock().now_ms());
        let Some(renewal) = self.login.renewal.as_mut().filter(|_| expired) else {
            return Ok(());
        };
        if renewal.challenged || !renewal.client_can_refresh {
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
    pub(super) fn renew(&mut self, answer: CommandAuthResponse) -> Result<(), Fault> {
        let renewal = self.login.renewal.as_mut();
        let renewal = renewal.ok_or(Fault::Unexpected("AUTH_RESPONSE"))?;
        let (given, now_ms) = (answer.response, self.broker.clock().now_ms());
        let caller = self.login.authenticator.authenticate(
            &renewal.method,
            given.unwrap_or_default().auth_data(),
            &self.origin,
            now_ms,
        )?;
        if caller.role() != self.caller.role() {
            return Err(Rejection("the new credentials are for another role").into());
        }
        (self.caller, renewal.challenged) = (caller, false);
        Ok(())
    }
}
