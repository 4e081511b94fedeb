//! What becomes of topics when their bundle comes or goes.

use super::{Broker, bundles::Bundle};
use crate::{cluster::Member, names::NamespaceName};

impl Broker {
    /// This broker has come to own the bundle. It is not called in standalone.
    pub(super) fn topics_gained(&self, _namespace: &NamespaceName, _bundle: Bundle) {
        // todo: registry
    }

    /// Returns once none of the bundle's topics is loaded. No new tenure is given by then, and in a
    /// handover the earlier ones have ended. `heir` is to own it next, if that is known.
    pub(super) async fn topics_leaving(
        &self,
        _namespace: &NamespaceName,
        _bundle: Bundle,
        _heir: Option<&Member>,
    ) {
        // todo: registry
    }
}
