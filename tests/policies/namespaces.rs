//! What a namespace has besides policies, and deleting namespaces and tenants.

use super::*;

#[test]
fn properties_and_placement_outlast_a_crash_but_not_the_namespace() {
    let mut broker = Broker::start();
    script(
        &broker,
        r#"
        204 PUT ~/properties {"a":"1","b":"2"}
        204 PUT ~/property/c%20d/3+4
        204 GET ~/antiAffinity
        204 GET ~/persistence/bookieAffinity
        412 POST ~/antiAffinity ""
        204 POST ~/antiAffinity west side
        204 PUT ~-2
        204 POST ~-2/antiAffinity "West Side"
        204 PUT ~-3
        204 POST ~/persistence/bookieAffinity {"bookkeeperAffinityGroupPrimary":"ssd"}
        204 POST ~/migration true
        404 POST ~-4/migration true
        404 PUT ~-4/property/k/v
        "#,
    );
    assert_eq!(broker.delete(&format!("{NAMESPACE}/property/a")).body, "1");
    broker.crash_and_restart();
    let text = |route| broker.get(&format!("{NAMESPACE}/{route}")).expect(200).body;
    assert_eq!(text("properties"), r#"{"b":"2","c d":"3+4"}"#);
    assert_eq!(
        [text("property/b"), text("antiAffinity")],
        ["2", "west side"]
    );
    assert_eq!(
        text("persistence/bookieAffinity"),
        r#"{"bookkeeperAffinityGroupPrimary":"ssd"}"#
    );
    assert_eq!(read(&broker, NAMESPACE)["migrated"], true);
    let group = "/admin/v2/namespaces/standalone/antiAffinity/west%20side?tenant=public";
    assert_eq!(
        read(&broker, group),
        json!(["public/default", "public/default-2"])
    );
    script(
        &broker,
        "
        204 GET ~/property/a
        204 DELETE ~/properties
        204 DELETE ~/antiAffinity
        204 DELETE ~/persistence/bookieAffinity
        204 GET ~/persistence/bookieAffinity
        204 DELETE ~-2
        204 PUT ~-2
        ",
    );
    assert_eq!(text("properties"), "{}");
    assert_eq!(read(&broker, group), json!([]));
}

#[test]
fn settings_limit_tenants_and_namespaces() {
    let setup = Setup::default()
        .set("maxTenants", 3)
        .set("maxNumPartitionsPerPartitionedTopic", -1)
        .set("maxNamespacesPerTenant", 2);
    let broker = setup.set("defaultNumberOfNamespaceBundles", 7).start();
    script(
        &broker,
        r#"
        204 PUT tenants/a {"allowedClusters":["standalone"]}
        409 PUT tenants/a {"allowedClusters":["standalone"]}
        412 PUT tenants/b {"allowedClusters":["standalone"]}
        204 PUT ~-2
        409 PUT ~-2
        412 PUT ~-3
        204 PUT namespaces/a/n
        204 PUT @/t/partitions 2
        "#,
    );
    assert_eq!(
        read(&broker, &format!("{NAMESPACE}-2/bundles"))["numBundles"],
        7
    );
}

#[test]
fn forced_deletion_needs_its_settings_and_frees_everything() {
    let mut broker = small_segments()
        .set("forceDeleteTenantAllowed", true)
        .start();
    script(
        &broker,
        "
        204 PUT @/parts/partitions 2
        405 DELETE ~?force=true
        405 DELETE tenants/public?force=true
        204 PUT ~-2
        ",
    );
    broker.create_subscription("t", "s");
    broker.fill("t", 30);
    broker.setup.change("forceDeleteNamespaceAllowed", true);
    broker.restart();
    let mut producer = broker.producer("t");
    script(
        &broker,
        "
        204 POST @/t/messageTTL 500
        409 DELETE ~
        204 DELETE ~?force=true
        404 GET ~
        204 PUT ~
        ",
    );
    producer
        .connection
        .take(proto::base_command::Type::CloseProducer);
    assert_eq!(read(&broker, TOPICS), json!([]));
    wait_until("disk use to fall", || broker.mebibytes_on_disk() < 15);
    script(
        &broker,
        "
        204 PUT @/t
        204 GET @/t/messageTTL
        409 DELETE tenants/public
        204 DELETE tenants/public?force=true
        ",
    );
    broker.crash_and_restart();
    assert_eq!(read(&broker, "/admin/v2/tenants"), json!(["pulsar"]));
}
