//! A coordinator is served by the owner of its partition of the assignment topic.

use crate::{
    broker::{Broker, bundles::Bundle},
    names::NamespaceName,
};

impl Broker {
    /// Called for every bundle, as `topics_gained` is.
    pub(in crate::broker) fn coordinators_gained(
        &self,
        _namespace: &NamespaceName,
        _bundle: Bundle,
    ) {
        // todo: state
    }

    /// Called for every bundle, as `topics_leaving` is.
    pub(in crate::broker) async fn coordinators_leaving(
        &self,
        _namespace: &NamespaceName,
        _bundle: Bundle,
    ) {
        // todo: state
    }
}
