//! Which broker a bundle should go to. Each rule chooses among those that the one before has left.

use std::collections::{BTreeMap, BTreeSet};

use super::load::Load;
use crate::{
    broker::clusters::{Assignment, IsolationPolicies},
    cluster::Member,
    names::NamespaceName,
};

/// Usages that differ by less are taken as equal, so that noise does not send every new bundle to
/// one broker.
const USAGE_STEP: f64 = 15.0;

/// By broker id.
pub type Loads = BTreeMap<String, Load>;

/// What the isolation policies say of each live broker.
pub struct Isolation<'a> {
    brokers: &'a [Member],
    policies: Vec<Rule>,
}

struct Rule {
    namespaces: Vec<regex::Regex>,
    assignments: Vec<Assignment>,
    min_primaries: usize,
    usage_threshold: f64,
    moves_bundles: bool,
}

impl<'a> Isolation<'a> {
    pub fn new(policies: &IsolationPolicies, brokers: &'a [Member]) -> Self {
        let rules = policies.values().map(|policy| {
            let (min_primaries, usage_threshold) = policy.failover();
            Rule {
                namespaces: policy.namespace_patterns().collect(),
                assignments: brokers
                    .iter()
                    .map(|it| policy.assignment(&it.id).min(policy.assignment(it.host())))
                    .collect(),
                min_primaries,
                usage_threshold,
                moves_bundles: policy.moves_bundles(),
            }
        });
        Self {
            brokers,
            policies: rules.collect(),
        }
    }

    fn rule(&self, namespace: &NamespaceName) -> Option<&Rule> {
        let name = namespace.to_string();
        self.policies
            .iter()
            .find(|it| it.namespaces.iter().any(|it| it.is_match(&name)))
    }

    /// Secondaries join in when too few primaries are below the policy's usage. A namespace without
    /// a policy keeps off everyone's primaries, if it can.
    pub fn allowed(&self, namespace: &NamespaceName, loads: &Loads) -> Vec<&'a Member> {
        let those = |wanted: &dyn Fn(usize) -> bool| {
            Vec::from_iter(
                self.brokers
                    .iter()
                    .enumerate()
                    .filter(|it| wanted(it.0))
                    .map(|it| it.1),
            )
        };
        let Some(rule) = self.rule(namespace) else {
            let shared = those(&|index| {
                self.policies
                    .iter()
                    .all(|it| it.assignments[index] != Assignment::Primary)
            });
            return if shared.is_empty() {
                those(&|_| true)
            } else {
                shared
            };
        };
        let primaries = those(&|index| rule.assignments[index] == Assignment::Primary);
        let available = primaries
            .iter()
            .filter(|it| usage(loads, it) < rule.usage_threshold)
            .count();
        if available >= rule.min_primaries.max(1) {
            return primaries;
        }
        those(&|index| rule.assignments[index] != Assignment::Shared)
    }

    /// Whether a bundle should move for the policies' sake. Usage is left out, since moving changes
    /// it, and the bundle would go to and fro.
    pub fn is_misplaced(&self, namespace: &NamespaceName, owner: &str) -> bool {
        let Some(index) = self.brokers.iter().position(|it| it.id == owner) else {
            return false;
        };
        match self.rule(namespace) {
            Some(rule) => {
                rule.moves_bundles
                    && rule.assignments[index] == Assignment::Shared
                    && rule.assignments.iter().any(|it| *it != Assignment::Shared)
            }
            None => {
                self.policies
                    .iter()
                    .any(|it| it.moves_bundles && it.assignments[index] == Assignment::Primary)
                    && self
                        .allowed(namespace, &Loads::new())
                        .iter()
                        .all(|it| it.id != owner)
            }
        }
    }
}

fn usage(loads: &Loads, broker: &Member) -> f64 {
    loads.get(&broker.id).map_or(0.0, |it| it.usage)
}

fn keep_least<K: Ord>(brokers: &mut Vec<&Member>, key: impl Fn(&Member) -> K) {
    let least = brokers.iter().map(|it| key(it)).min();
    brokers.retain(|it| Some(key(it)) == least);
}

/// The other namespaces of an anti-affinity group, and the brokers of each failure domain.
#[derive(Default)]
pub struct Rivals {
    pub namespaces: BTreeSet<NamespaceName>,
    pub domains: Vec<Vec<String>>,
}

impl Rivals {
    /// Keeps the brokers whose domain, and then who themselves, serve the fewest of them.
    pub fn avoid(&self, brokers: &mut Vec<&Member>, loads: &Loads) {
        let count = |ids: &[String]| {
            let served = ids
                .iter()
                .filter_map(|it| loads.get(it))
                .flat_map(|it| &it.bundles);
            BTreeSet::from_iter(
                served
                    .map(|it| &it.0.0)
                    .filter(|it| self.namespaces.contains(it)),
            )
            .len()
        };
        if !self.namespaces.is_empty() {
            keep_least(brokers, |it| {
                let own = count(std::slice::from_ref(&it.id));
                (
                    self.domains
                        .iter()
                        .find(|all| all.contains(&it.id))
                        .map_or(own, |all| count(all)),
                    own,
                )
            });
        }
    }
}

pub fn choose<'a>(
    mut brokers: Vec<&'a Member>,
    namespace: &NamespaceName,
    rivals: &Rivals,
    loads: &Loads,
    overloaded: f64,
) -> Option<&'a Member> {
    keep_least(&mut brokers, |it| usage(loads, it) > overloaded);
    rivals.avoid(&mut brokers, loads);
    let idlest = brokers
        .iter()
        .map(|it| usage(loads, it))
        .fold(f64::MAX, f64::min);
    brokers.retain(|it| usage(loads, it) < idlest + USAGE_STEP);
    keep_least(&mut brokers, |it| {
        let bundles = loads.get(&it.id).map_or(&[][..], |it| &it.bundles);
        let own = bundles.iter().filter(|it| it.0.0 == *namespace).count();
        // A namespace with rivals keeps together, so that they have somewhere else to go.
        (
            !rivals.namespaces.is_empty() && own == 0,
            own,
            bundles.len(),
        )
    });
    fastrand::choice(brokers)
}
