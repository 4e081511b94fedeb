//! Requests to the broker's web port. No status is an error, and redirects are not followed.

use serde_json::Value;
use ureq::{Agent, http};

use super::{Broker, PATIENCE};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.body) {
            Ok(json) => json,
            Err(error) => panic!("{error} in {self:?}"),
        }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }
}

impl Broker {
    /// `path` starts with a slash and is sent as it is. The body is declared to be JSON.
    pub fn http(&self, method: &str, path: &str, body: &str) -> Response {
        let agent: Agent = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_global(Some(PATIENCE))
            .build()
            .into();
        let request = http::Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.web));
        let response = if body.is_empty() && !matches!(method, "PUT" | "POST") {
            agent.run(request.body(()).unwrap())
        } else {
            agent.run(
                request
                    .header("content-type", "application/json")
                    .body(body)
                    .unwrap(),
            )
        };
        let (head, mut body) = response.expect("an HTTP response").into_parts();
        Response {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.read_to_string().unwrap(),
        }
    }

    pub fn get(&self, path: &str) -> Response {
        self.http("GET", path, "")
    }

    pub fn put(&self, path: &str, body: &str) -> Response {
        self.http("PUT", path, body)
    }

    pub fn post(&self, path: &str, body: &str) -> Response {
        self.http("POST", path, body)
    }

    pub fn delete(&self, path: &str) -> Response {
        self.http("DELETE", path, "")
    }

    /// The stats of a topic in the default namespace.
    #[track_caller]
    pub fn stats(&self, topic: &str) -> Value {
        let path = format!("/admin/v2/persistent/public/default/{topic}/stats");
        self.get(&path).expect(200).json()
    }

    #[track_caller]
    pub fn backlog(&self, topic: &str, subscription: &str) -> u64 {
        let backlog = &self.stats(topic)["subscriptions"][subscription]["msgBacklog"];
        backlog.as_u64().expect("a backlog")
    }
}
