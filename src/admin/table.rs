//! The table of routes. A route cannot be entered without what it needs of its caller.
//!
//! As in Pulsar, of the routes that fit a request the one with the most literal text wins. So
//! `brokers/health` comes before `brokers/{cluster}`, and a name may still equal a route's word.
//! Of two with as much, the one whose literal text comes first wins.

use std::sync::Arc;

use axum::{
    extract::Request,
    handler::Handler,
    http::{Method, StatusCode},
    response::Response,
};
use futures_util::{FutureExt, future::BoxFuture};

use super::{error::Refusal, permission::Need};
use crate::{broker::Broker, names::Domain};

/// The first path segments under which Pulsar serves something.
const PULSAR_ROOTS: [&str; 4] = ["admin", "lookup", "topics", "ws"];

/// The path of the route that a request has matched, with its names in braces.
#[derive(Clone)]
pub struct Pattern(pub Arc<str>);

type Handle = dyn Fn(Request, Broker) -> BoxFuture<'static, Response> + Send + Sync;

pub enum Action {
    Handle(Box<Handle>),
    /// Answers 501 about this.
    Refuse(&'static str),
}

pub struct Route {
    pub method: Method,
    pub pattern: Pattern,
    pub need: Need,
    pub action: Action,
}

impl Route {
    pub fn handler(&self) -> Result<&Handle, Refusal> {
        match &self.action {
            Action::Handle(handle) => Ok(&**handle),
            Action::Refuse(what) => Err(Refusal::unsupported(what)),
        }
    }
}

#[derive(Default)]
pub struct Routes(Vec<Route>);

/// Enters the methods of one path.
pub struct At<'a>(&'a mut Routes, Pattern);

impl Routes {
    pub fn at(&mut self, pattern: impl AsRef<str>) -> At<'_> {
        At(self, Pattern(pattern.as_ref().into()))
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.0.iter()
    }

    pub fn find(&self, method: &Method, path: &str) -> Result<&Route, Refusal> {
        let wanted = if method == Method::HEAD {
            &Method::GET
        } else {
            method
        };
        let fitting = (self.0.iter()).filter_map(|it| Some((it.pattern.rank(path)?, it)));
        match fitting.max_by_key(|(rank, route)| (route.method == wanted, *rank)) {
            Some((_, route)) if route.method == wanted => Ok(route),
            Some(_) => {
                let reason = format!("{path} does not take {method}");
                Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason))
            }
            // Here a 404 would tell tools that the resource is gone or the policy unset.
            None if (path.split('/').nth(1)).is_some_and(|it| PULSAR_ROOTS.contains(&it)) => {
                Err(Refusal::unsupported(format!("{method} {path}")))
            }
            None => {
                let reason = format!("there is no route {method} {path}");
                Err(Refusal::new(StatusCode::NOT_FOUND, reason))
            }
        }
    }
}

impl Pattern {
    /// The bytes of literal text, and a bit for each segment that has some. `None` if the path
    /// does not fit.
    fn rank(&self, path: &str) -> Option<(usize, u32)> {
        let (mut segments, mut literal, mut places) = (path.split('/'), 0_usize, 0_u32);
        for slot in self.0.split('/') {
            let (sent, before) = (segments.next()?, literal);
            if slot == "{domain}" {
                literal += Domain::parse(sent)?.as_str().len();
            } else if slot.starts_with('{') {
                sent.chars().next()?;
            } else {
                literal += (slot == sent).then_some(sent.len())?;
            }
            places = (places << 1) | u32::from(literal > before);
        }
        segments.next().is_none().then_some((literal, places))
    }
}

macro_rules! methods {
    ($($name:ident $method:ident)*) => {$(
        pub fn $name<T: 'static>(self, need: Need, handler: impl Handler<T, Broker>) -> Self {
            self.on(Method::$method, need, handler)
        }
    )*};
}

impl At<'_> {
    methods!(get GET put PUT post POST delete DELETE);

    pub fn on<T: 'static>(
        self,
        method: Method,
        need: Need,
        handler: impl Handler<T, Broker>,
    ) -> Self {
        let action = move |request, broker| handler.clone().call(request, broker).boxed();
        self.enter(method, need, Action::Handle(Box::new(action)))
    }

    /// Answers 501: Geminga does not support `what`.
    pub fn refuse(self, methods: &[Method], need: Need, what: &'static str) -> Self {
        methods.iter().fold(self, |at, method| {
            at.enter(method.clone(), need, Action::Refuse(what))
        })
    }

    fn enter(self, method: Method, need: Need, action: Action) -> Self {
        let pattern = self.1.clone();
        self.0.0.push(Route {
            method,
            pattern,
            need,
            action,
        });
        self
    }
}
