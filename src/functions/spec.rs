//! Pulsar's `FunctionConfig`: checked, completed, and boiled down to what an instance is told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    broker::{
        BrokerError, TopicPattern,
        functions::{FunctionName, Reach},
    },
    config::Config,
    names::{NamespaceName, SubscriptionName, TopicName},
};

const MAX_PARALLELISM: u32 = 64;
const UNSUPPORTED: [(&str, &str); 4] = [
    ("windowConfig", "window functions"),
    ("cryptoConfig", "encryption in functions"),
    (
        "messagePayloadProcessorConfig",
        "payload processors in functions",
    ),
    ("runtimeFlags", "runtimeFlags"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Runtime {
    Java,
    Python,
    Go,
}

/// In the order of Pulsar's numbers for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Guarantee {
    #[default]
    AtleastOnce,
    AtmostOnce,
    EffectivelyOnce,
    Manual,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Input {
    pub schema_type: Option<String>,
    pub serde_class_name: Option<String>,
    #[serde(alias = "isRegexPattern")]
    pub regex_pattern: bool,
    pub receiver_queue_size: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub runtime: Option<Runtime>,
    pub class_name: Option<String>,
    pub input_specs: BTreeMap<String, Input>,
    pub input_type_class_name: Option<String>,
    pub output: Option<String>,
    pub output_schema_type: Option<String>,
    pub output_serde_class_name: Option<String>,
    pub output_type_class_name: Option<String>,
    pub log_topic: Option<String>,
    pub parallelism: u32,
    pub processing_guarantees: Guarantee,
    pub sub_name: String,
    pub subscription_position: Option<String>,
    pub cleanup_subscription: Option<bool>,
    pub retain_ordering: bool,
    pub retain_key_ordering: bool,
    pub auto_ack: Option<bool>,
    pub forward_source_message_property: Option<bool>,
    pub max_message_retries: Option<i32>,
    pub dead_letter_topic: Option<String>,
    pub timeout_ms: Option<u64>,
    pub user_config: Map<String, Value>,
    pub secrets: Map<String, Value>,
    pub resources: Map<String, Value>,
}

fn invalid<T>(why: impl Into<String>) -> Result<T, BrokerError> {
    Err(BrokerError::Invalid(why.into()))
}

/// Go sends zeros and empty texts for what its user has left alone.
fn is_given(key: &str, value: &Value) -> bool {
    let is_zero = *value == 0 && ["parallelism", "timeoutMs"].contains(&key);
    !(value.is_null() || *value == "" || *value == json!({}) || *value == json!([]) || is_zero)
}

fn check_support(fields: &Map<String, Value>) -> Result<(), BrokerError> {
    let is_set = |key| fields.get(key).is_some_and(|it| is_given(key, it));
    match UNSUPPORTED.iter().find(|it| is_set(it.0)) {
        Some((_, what)) => Err(BrokerError::Unsupported(what)),
        None => Ok(()),
    }
}

/// Brings Pulsar's five ways to name inputs into `inputSpecs`, under full names.
fn gather_inputs(config: &mut Map<String, Value>) -> Result<(), BrokerError> {
    let mut take = |key| config.remove(key).unwrap_or_default();
    let mut all = Vec::new();
    let plain = take("inputs");
    all.extend(
        plain
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| (it.as_str().unwrap_or_default().to_owned(), json!({}))),
    );
    all.extend(
        take("topicsPattern")
            .as_str()
            .map(|it| (it.to_owned(), json!({ "regexPattern": true }))),
    );
    for (key, field) in [
        ("customSerdeInputs", "serdeClassName"),
        ("customSchemaInputs", "schemaType"),
    ] {
        for (topic, value) in take(key).as_object().into_iter().flatten() {
            let spec = value
                .as_str()
                .and_then(|it| serde_json::from_str(it).ok())
                .filter(Value::is_object);
            all.push((topic.clone(), spec.unwrap_or(json!({ field: value }))));
        }
    }
    all.extend(take("inputSpecs").as_object().cloned().unwrap_or_default());
    let mut specs = Map::new();
    for (topic, mut spec) in all {
        if let Some(fields) = spec.as_object_mut() {
            check_support(fields)?;
            fields.retain(|key, value| is_given(key, value));
        }
        let is_pattern = spec["regexPattern"] == true || spec["isRegexPattern"] == true;
        let full = match topic.matches('/').count() {
            _ if !is_pattern => TopicName::parse(&topic)?.to_string(),
            0 => format!("persistent://public/default/{topic}"),
            _ if topic.contains("://") => topic,
            _ => format!("persistent://{topic}"),
        };
        specs.insert(full, spec);
    }
    config.extend((!specs.is_empty()).then(|| ("inputSpecs".to_owned(), specs.into())));
    Ok(())
}

/// What `sent` leaves out is as in `earlier`. `file` is the name of what was uploaded with it.
pub fn complete(
    name: &FunctionName,
    mut sent: Map<String, Value>,
    earlier: Option<&Value>,
    file: Option<&str>,
) -> Result<Value, BrokerError> {
    sent.retain(|key, value| is_given(key, value));
    check_support(&sent)?;
    sent.get("producerConfig")
        .and_then(Value::as_object)
        .map_or(Ok(()), check_support)?;
    gather_inputs(&mut sent)?;
    let by_field = [("jar", "JAVA"), ("py", "PYTHON"), ("go", "GO")]
        .into_iter()
        .find(|it| sent.contains_key(it.0));
    let by_file = file.and_then(|it| match it.rsplit_once('.')?.1 {
        "jar" | "nar" => Some("JAVA"),
        "py" | "whl" | "zip" => Some("PYTHON"),
        _ => None,
    });
    let mut config = earlier
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    for key in ["runtime", "subName", "processingGuarantees"] {
        if config
            .get(key)
            .zip(sent.get(key))
            .is_some_and(|(before, now)| before != now)
        {
            return invalid(format!(
                "{key} cannot be changed: delete the function and create it again"
            ));
        }
    }
    config.extend(sent);
    let (tenant, namespace) = (name.namespace.tenant(), name.namespace.to_string());
    for (key, own) in [
        ("tenant", tenant),
        ("namespace", &namespace[tenant.len() + 1..]),
        ("name", &name.local),
    ] {
        config.insert(key.into(), own.into());
    }
    for (key, default) in [
        ("runtime", json!(by_field.map(|it| it.1).or(by_file))),
        ("parallelism", json!(1)),
        ("processingGuarantees", json!(Guarantee::default())),
        ("subName", json!(name.to_string())),
    ] {
        config.entry(key).or_insert(default);
    }
    for key in ["output", "logTopic", "deadLetterTopic"] {
        if let Some(Value::String(topic)) = config.get_mut(key) {
            *topic = TopicName::parse(topic)?.to_string();
        }
    }
    Ok(config.into())
}

impl Spec {
    pub fn of(config: &Value) -> Result<Self, BrokerError> {
        Self::deserialize(config)
            .or_else(|why| invalid(format!("the function's config is malformed: {why}")))
    }

    pub fn subscription_type(&self) -> &'static str {
        match (
            self.retain_ordering || self.processing_guarantees == Guarantee::EffectivelyOnce,
            self.retain_key_ordering,
        ) {
            (true, _) => "Failover",
            (_, true) => "Key_Shared",
            _ => "Shared",
        }
    }

    pub fn retries(&self) -> Option<u32> {
        self.max_message_retries.and_then(|it| it.try_into().ok())
    }

    /// With retries there is always one, so that no message is dropped.
    pub fn dead_letters(&self, name: &FunctionName) -> Option<String> {
        let own = || format!("persistent://{name}-DLQ");
        self.retries()
            .map(|_| self.dead_letter_topic.clone().unwrap_or_else(own))
    }

    pub fn check(&self, name: &FunctionName, config: &Config) -> Result<Reach, BrokerError> {
        let (once, is_go) = (
            self.processing_guarantees == Guarantee::EffectivelyOnce,
            self.runtime == Some(Runtime::Go),
        );
        let has_output_as_input = self
            .output
            .as_ref()
            .is_some_and(|it| self.input_specs.contains_key(it));
        let is_unknown_start = self
            .subscription_position
            .as_deref()
            .is_some_and(|it| !["Latest", "Earliest"].contains(&it));
        let rules = [
            (
                self.runtime.is_none(),
                "runtime must be JAVA, PYTHON or GO".to_owned(),
            ),
            (
                self.class_name.is_none() && !is_go,
                "className is missing".into(),
            ),
            (
                self.input_specs.is_empty(),
                "the function has no input topic".into(),
            ),
            (
                !(1..=MAX_PARALLELISM).contains(&self.parallelism),
                format!("parallelism must be from 1 to {MAX_PARALLELISM}"),
            ),
            (
                has_output_as_input,
                "the output topic is an input too".into(),
            ),
            (
                is_unknown_start,
                "subscriptionPosition must be Latest or Earliest".into(),
            ),
            (
                self.retain_key_ordering && (once || self.retain_ordering),
                "retainKeyOrdering goes with neither retainOrdering nor EFFECTIVELY_ONCE".into(),
            ),
            (
                self.retries().is_some() && self.subscription_type() == "Failover",
                "maxMessageRetries goes with neither retainOrdering nor EFFECTIVELY_ONCE".into(),
            ),
            (
                self.dead_letter_topic.is_some() && self.retries().is_none(),
                "deadLetterTopic needs maxMessageRetries".into(),
            ),
            (
                self.timeout_ms.is_some() && self.processing_guarantees != Guarantee::AtleastOnce,
                "timeoutMs needs ATLEAST_ONCE".into(),
            ),
            (
                is_go && (once || self.retries().is_some()),
                "Pulsar's Go SDK has neither EFFECTIVELY_ONCE nor maxMessageRetries".into(),
            ),
        ];
        if let Some((_, why)) = rules.into_iter().find(|it| it.0) {
            return invalid(why);
        }
        SubscriptionName::parse(&self.sub_name)?;
        let mut reach = Reach::default();
        for (topic, input) in &self.input_specs {
            if !input.regex_pattern {
                reach.consumes.push(TopicName::parse(topic)?);
                continue;
            }
            TopicPattern::new(topic, config)?;
            let mut parts = topic.split('/').skip(2);
            let (tenant, namespace) = (
                parts.next().unwrap_or_default(),
                parts.next().unwrap_or_default(),
            );
            reach
                .patterns
                .push((NamespaceName::new(tenant, namespace)?, topic.clone()));
        }
        for topic in [
            self.output.clone(),
            self.log_topic.clone(),
            self.dead_letters(name),
        ]
        .iter()
        .flatten()
        {
            reach.produces.push(TopicName::parse(topic)?);
        }
        Ok(reach)
    }

    /// The name under which an upload is run. Nothing of `sent` but a module's name is used.
    pub fn file_name(&self, sent: &str, content: &[u8]) -> String {
        let base = sent
            .rsplit(['/', '\\'])
            .next()
            .and_then(|it| it.strip_suffix(".py"));
        let class = self.class_name.as_deref().unwrap_or_default();
        let is_module = |it: &&str| {
            (1..=200).contains(&it.len())
                && it
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        match self.runtime {
            Some(Runtime::Java) => "package.jar".into(),
            Some(Runtime::Python) if content.starts_with(b"PK\x03\x04") => "package.zip".into(),
            Some(Runtime::Python) => format!(
                "{}.py",
                base.into_iter()
                    .chain(class.split('.'))
                    .find(is_module)
                    .unwrap_or("function")
            ),
            _ => "function".into(),
        }
    }
}
