//! An instance's folder, and the command that runs it there.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::{process::Command, task::spawn_blocking};

use super::{
    instance::Plan,
    spec::{Guarantee, Runtime},
};
use crate::{
    broker::{Broker, schema::type_name},
    names::TopicName,
};

const PYTHON: [(&str, &str); 3] = [
    (
        "geminga_runner.py",
        include_str!("runners/geminga_runner.py"),
    ),
    (
        "geminga_context.py",
        include_str!("runners/geminga_context.py"),
    ),
    (
        "geminga_loading.py",
        include_str!("runners/geminga_loading.py"),
    ),
];
const JAVA: [(&str, &str); 1] = [("Runner.java", include_str!("runners/Runner.java"))];
/// When the broker's end of the pipe closes, however that comes about, the whole group is killed.
const GUARD: &str = r#"{ cat; kill -KILL 0; } | { if [ "$0" = speaks ]; then "$@"; else "$@" >&2 </dev/null; fi; printf '\n{"exit":%d}\n' $?; }"#;
/// No other variable is passed on, since the broker's may hold its secrets.
const VARIABLES: [&str; 7] = [
    "PATH",
    "HOME",
    "LANG",
    "TZ",
    "JAVA_HOME",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
];

async fn append(path: &Path, bytes: impl AsRef<[u8]> + Send + 'static) -> io::Result<()> {
    let path = path.to_owned();
    spawn_blocking(move || {
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o700)
            .open(path)?
            .write_all(bytes.as_ref())
    })
    .await?
}

/// What a runner of ours is told first.
pub fn briefing(broker: &Broker, plan: &Plan) -> Value {
    let config = broker.config();
    let mut briefing = json!(plan.spec);
    let more = json!({
        "tenant": plan.record.config["tenant"],
        "namespace": plan.record.config["namespace"],
        "name": plan.name.local,
        "id": plan.record.id,
        "version": plan.record.revision.to_string(),
        "instance": plan.number,
        "package": plan.record.package.file,
        "subscriptionType": plan.spec.subscription_type(),
        "maxMessageRetries": plan.spec.retries(),
        "deadLetterTopic": plan.spec.dead_letters(&plan.name),
        "url": broker.address().binary(),
        "token": config.security.authentication_enabled.then(|| plan.record.token(&plan.name)),
        "trust": config.peers.trust_certs_file_path.as_ref().and_then(|it| std::path::absolute(it).ok()),
    });
    for (key, value) in more.as_object().into_iter().flatten() {
        briefing[key] = value.clone();
    }
    briefing
}

/// The type of each topic's schema, which counts where a function names none.
pub async fn schema_types(broker: &Broker, plan: &Plan) -> Value {
    let mut types = json!({});
    for topic in plan.spec.input_specs.keys().chain(&plan.spec.output) {
        if let Ok(name) = TopicName::parse(topic)
            && let Ok(versions) = broker.schemas(&name).await
            && let Some(newest) = versions.last()
        {
            types[topic] = type_name(newest.schema.r#type()).into();
        }
    }
    types
}

/// The file that Pulsar's Go SDK reads. JSON is YAML too.
fn go_conf(broker: &Broker, plan: &Plan) -> Value {
    let (spec, own) = (&plan.spec, briefing(broker, plan));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let inputs = spec.input_specs.iter().map(|(topic, it)| {
        let mut input = json!({ "isRegexPattern": it.regex_pattern, "schemaType": it.schema_type });
        if let Some(size) = it.receiver_queue_size {
            input["receiverQueueSize"] = json!({ "value": size });
        }
        (topic, input.to_string())
    });
    let first = spec.input_specs.first_key_value();
    let token = own["token"].as_str();
    json!({
        "pulsarServiceURL": own["url"],
        "instanceID": plan.number,
        "funcID": own["id"],
        "funcVersion": own["version"],
        "clusterName": broker.config().network.cluster_name,
        "tenant": own["tenant"],
        "nameSpace": own["namespace"],
        "name": own["name"],
        "runtime": 3,
        "parallelism": spec.parallelism,
        "logTopic": text(&own["logTopic"]),
        "processingGuarantees": spec.processing_guarantees as u8,
        "autoAck": spec.auto_ack != Some(false) && spec.processing_guarantees != Guarantee::Manual,
        "subscriptionName": spec.sub_name,
        "subscriptionType": (["Shared", "Failover", "Key_Shared"].iter().position(|it| *it == spec.subscription_type())),
        "subscriptionPosition": u8::from(spec.subscription_position.as_deref() == Some("Earliest")),
        "timeoutMs": spec.timeout_ms.unwrap_or(0),
        // Older SDKs know only the first.
        "sourceSpecsTopic": first.map(|it| it.0),
        "isRegexPatternSubscription": first.is_some_and(|it| it.1.regex_pattern),
        "receiverQueueSize": first.and_then(|it| it.1.receiver_queue_size).unwrap_or(1000),
        "sourceInputSpecs": Value::from_iter(inputs),
        "sinkSpecsTopic": text(&own["output"]),
        "sinkSchemaType": text(&own["outputSchemaType"]),
        "userConfig": own["userConfig"].to_string(),
        "secretsMap": own["secrets"].to_string(),
        "clientAuthenticationPlugin": token.map_or("", |_| "org.apache.pulsar.client.impl.auth.AuthenticationToken"),
        "clientAuthenticationParameters": token.map_or(String::new(), |it| format!("token:{it}")),
        "tlsTrustCertsFilePath": text(&own["trust"]),
        "maxBufTuples": 1024,
        "port": 0,
        "metricsPort": 0,
        "expectedHealthCheckInterval": 0,
        "killAfterIdleMs": 0,
    })
}

/// Makes the folder anew.
pub async fn prepare(
    broker: &Broker,
    plan: &Plan,
    folder: &Path,
) -> Result<Command, Box<dyn std::error::Error + Send + Sync>> {
    let (config, package, path) = (broker.config(), &plan.record.package, folder.to_owned());
    spawn_blocking(move || {
        let _ = fs::remove_dir_all(&path);
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.join("code"))
    })
    .await??;
    for number in 0..package.pieces {
        append(
            &folder.join("code").join(&package.file),
            broker.package_piece(package, number).await?,
        )
        .await?;
    }
    // A relative path means the broker's folder, and the instance has another.
    let anchored = |it: &str| std::path::absolute(it).map(|it| it.to_string_lossy().into_owned());
    let program = |it: &str| {
        if it.contains('/') {
            anchored(it)
        } else {
            Ok(it.to_owned())
        }
    };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GUARD]);
    let files: &[_] = match plan.spec.runtime {
        Some(Runtime::Python) => {
            command.args([
                "speaks",
                &program(&config.doors.python_command)?,
                "-u",
                PYTHON[0].0,
            ]);
            &PYTHON
        }
        Some(Runtime::Java) => {
            let jars = config
                .doors
                .java_class_path
                .as_deref()
                .ok_or("a Java function needs functionsJavaClassPath")?;
            let jars = jars
                .split(':')
                .map(anchored)
                .collect::<Result<Vec<_>, _>>()?
                .join(":");
            command.args([
                "speaks",
                &program(&config.doors.java_command)?,
                "-XX:+UseSerialGC",
                "-XX:+ExitOnOutOfMemoryError",
            ]);
            command.args(
                plan.spec
                    .resources
                    .get("ram")
                    .and_then(Value::as_u64)
                    .filter(|&it| it > 0)
                    .map(|it| format!("-Xmx{it}")),
            );
            command.args(["-cp", &jars, JAVA[0].0]);
            &JAVA
        }
        _ => {
            append(
                &folder.join("instance.yaml"),
                go_conf(broker, plan).to_string(),
            )
            .await?;
            command.args([
                "silent",
                "code/function",
                "-instance-conf-path",
                "instance.yaml",
            ]);
            &[]
        }
    };
    for (name, text) in files {
        append(&folder.join(name), *text).await?;
    }
    command.env_clear().envs(
        VARIABLES
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    command.current_dir(folder).process_group(0);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ok(command)
}
