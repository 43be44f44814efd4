//! The `[kubernetes]` section.

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use stallscope_collectors::platform::workload::Namespaces;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Kubernetes {
    pub api: bool,
    #[serde(deserialize_with = "node_name")]
    pub node_name: String,
    #[serde(deserialize_with = "namespace_globs")]
    pub include_namespaces: Vec<String>,
    #[serde(deserialize_with = "namespace_globs")]
    pub exclude_namespaces: Vec<String>,
}

impl Kubernetes {
    pub fn namespaces(&self) -> Namespaces {
        Namespaces::new(&self.include_namespaces, &self.exclude_namespaces)
    }

    /// Without a node's name, the watch would be of no pod at all.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match self.api && self.node_name.is_empty() {
            true => Err(
                "kubernetes.api needs kubernetes.node_name; in a pod, set STALLSCOPE_KUBERNETES__NODE_NAME from spec.nodeName",
            ),
            false => Ok(()),
        }
    }
}

fn is_name(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
}

fn node_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?.trim().to_owned();
    match is_name(&name, "-.") {
        true => Ok(name),
        false => Err(D::Error::custom(format!(
            "{name:?} is not a node's name; give it as `kubectl get nodes` shows it"
        ))),
    }
}

/// A glob that can match nothing would leave a namespace in, against its owner's intent.
fn namespace_globs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let globs = Vec::<String>::deserialize(deserializer)?;
    let globs: Vec<String> = globs.iter().map(|glob| glob.trim().into()).collect();
    match globs.iter().find(|glob| glob.is_empty() || !is_name(glob, "-*?")) {
        None => Ok(globs),
        Some(glob) => Err(D::Error::custom(format!(
            "{glob:?} can match no namespace; use lower-case letters, digits and -, with * or ? as wildcards"
        ))),
    }
}
