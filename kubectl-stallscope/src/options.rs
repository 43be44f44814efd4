//! The options that every command has.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

const USUAL_SELECTOR: &str = "app.kubernetes.io/name=stallscope";
const USUAL_PORT: u16 = 9748;

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the target. For top and incidents, only its workloads count as victims
    #[arg(short, long, global = true, value_name = "NAME", value_parser = parse_name)]
    pub namespace: Option<String>,
    /// The user to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// How long to wait for one node, or for one answer of the API server
    #[arg(long, global = true, value_name = "DURATION", default_value = "45s", value_parser = parse_timeout)]
    pub request_timeout: Duration,
    /// How many nodes to ask at once
    #[arg(long, global = true, value_name = "N", default_value = "32")]
    pub parallel: NonZeroUsize,
    /// The namespace of the agents [default: the one that has them]
    #[arg(long, global = true, value_name = "NAME", env = "KUBECTL_STALLSCOPE_AGENT_NAMESPACE", value_parser = parse_name)]
    pub agent_namespace: Option<String>,
    /// The labels of the agents' pods
    #[arg(
        long,
        global = true,
        value_name = "LABELS",
        env = "KUBECTL_STALLSCOPE_AGENT_SELECTOR",
        default_value = USUAL_SELECTOR
    )]
    pub agent_selector: String,
    /// The port of the agents' http.debug_listen
    #[arg(
        long,
        global = true,
        value_name = "PORT",
        env = "KUBECTL_STALLSCOPE_AGENT_PORT",
        default_value_t = USUAL_PORT
    )]
    pub agent_port: u16,
}

impl Options {
    /// The first words of a command that explains something in the same cluster.
    pub fn explain_command(&self) -> Vec<String> {
        let flags = [
            ("kubeconfig", self.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("context", self.context.clone()),
            ("as", self.impersonate.clone()),
            ("agent-namespace", self.agent_namespace.clone()),
            (
                "agent-selector",
                Some(self.agent_selector.clone()).filter(|own| own != USUAL_SELECTOR),
            ),
            ("agent-port", (self.agent_port != USUAL_PORT).then(|| self.agent_port.to_string())),
        ];
        let flags =
            flags.into_iter().filter_map(|(flag, value)| Some([format!("--{flag}"), value?]));
        ["kubectl", "stallscope", "explain"]
            .map(String::from)
            .into_iter()
            .chain(flags.flatten())
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// Names go into the paths of requests.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    match text.trim() {
        name if name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed) => {
            Ok(name.into())
        }
        _ => Err(format!(
            "{text:?} is not a name; Kubernetes allows lower-case letters, digits, - and ."
        )),
    }
}

/// As with kubectl, a bare number is seconds, and 0 is no limit.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().map(Duration::from_secs);
    match seconds.or_else(|_| humantime::parse_duration(text)) {
        Ok(Duration::ZERO) => Ok(Duration::MAX),
        Ok(duration) => Ok(duration),
        Err(_) => Err("write a duration such as 30s or 2m".into()),
    }
}
