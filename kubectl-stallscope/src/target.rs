//! The pods that a user means, and the nodes to ask about them.

use std::{fmt, str::FromStr};

use anyhow::{anyhow, bail};
use clap::Args;
use stallscope_analysis::target::nearest;
use stallscope_model::{Level, Part, PodName, Selector};

use crate::{
    addresses::pods_behind,
    api::objects::Pod,
    options::parse_name,
    survey::{Subject, Survey, about_each},
};

/// As Kubernetes writes each, and as people shorten it.
const KINDS: [(&str, &str); 9] = [
    ("Pod", "po"),
    ("Deployment", "deploy"),
    ("StatefulSet", "sts"),
    ("DaemonSet", "ds"),
    ("ReplicaSet", "rs"),
    ("Job", "job"),
    ("CronJob", "cj"),
    ("Service", "svc"),
    ("Node", "no"),
];

#[derive(Args)]
#[group(id = "target", required = true, multiple = false)]
pub struct Target {
    /// A pod or its owner, as NAME or NAMESPACE/NAME; or deploy/NAME, sts/, ds/, job/, cronjob/, svc/ or node/
    #[arg(value_name = "TARGET", num_args = 1..=2)]
    words: Vec<String>,
    /// The pods that have these labels now, such as app=api
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Named {
    /// `None` is a pod, or else an owner of any kind.
    kind: Option<&'static str>,
    namespace: Option<String>,
    name: String,
}

pub fn kind(word: &str) -> Option<&'static str> {
    // `kubectl get -o name` writes deployment.apps.
    let word = word.split('.').next().unwrap_or_default().to_lowercase();
    let is_it = |(kind, short): &(&str, &str)| {
        word == *short || kind.eq_ignore_ascii_case(word.strip_suffix('s').unwrap_or(&word))
    };
    KINDS.into_iter().find(is_it).map(|(kind, _)| kind)
}

impl FromStr for Named {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, namespace, name) = match text.trim().split('/').collect::<Vec<_>>()[..] {
            [name] => (None, None, name),
            [first, name] if let Some(kind) = kind(first) => (Some(kind), None, name),
            [namespace, name] => (None, Some(namespace), name),
            [namespace, middle, name] if let Some(kind) = kind(middle) => {
                (Some(kind), Some(namespace), name)
            }
            // As verdicts name a container.
            [namespace, pod, _] => (Some("Pod"), Some(namespace), pod),
            _ => return Err(format!("{text:?} is not NAME, NAMESPACE/NAME or KIND/NAME")),
        };
        Ok(Self {
            kind,
            namespace: namespace.map(parse_name).transpose()?,
            name: parse_name(name)?,
        })
    }
}

pub enum Wanted {
    Named(Named),
    Labels(String),
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(Named { kind, name, .. }) => {
                write!(f, "{} {name}", kind.unwrap_or("pod or owner").to_lowercase())
            }
            Self::Labels(labels) => write!(f, "pod with the labels {labels}"),
        }
    }
}

impl Target {
    pub fn parse(self) -> anyhow::Result<Wanted> {
        if let [first, _] = &self.words[..]
            && kind(first).is_none()
        {
            bail!("give one target; for several pods, give their owner, or their labels with -l");
        }
        match self.selector {
            Some(labels) => Ok(Wanted::Labels(labels)),
            None => self
                .words
                .join("/")
                .parse()
                .map(Wanted::Named)
                .map_err(|reason| anyhow!("{reason}")),
        }
    }
}

fn has_found(survey: &Survey) -> bool {
    survey.parts.iter().any(Part::is_listed)
}

impl Named {
    /// Returns the pods that it means now.
    async fn ask(
        &self,
        survey: &mut Survey,
        namespace: &str,
        all: &[Pod],
    ) -> anyhow::Result<Vec<Pod>> {
        let Self { kind, name, .. } = self;
        let full_name = format!("{namespace}/{name}");
        let those = |keep: &dyn Fn(&Pod) -> bool| -> Vec<_> {
            all.iter().filter(|pod| keep(pod)).cloned().collect()
        };
        let is_it = |(own_kind, own_name): (&str, &str)| {
            own_name == name && kind.is_none_or(|kind| kind == own_kind)
        };
        let pod = those(&|pod| is_it(("Pod", &pod.metadata.name)));
        let owned = those(&|pod| is_it(pod.owner()));
        // A ReplicaSet or a Job that has an owner itself, under whose name agents know its pods.
        let controlled = those(&|pod| pod.controller().is_some_and(is_it));

        if *kind == Some("Service") || pod.is_empty() && owned.is_empty() && !controlled.is_empty()
        {
            let pods = match kind {
                Some("Service") => pods_behind(&survey.api, namespace, name, all).await?,
                _ => controlled,
            };
            survey.ask(about_each(&pods, Level::Pod), false).await;
            return Ok(pods);
        }
        let subjects = [Subject::Pod(full_name.clone()), Subject::Owner(full_name)];
        if let [one] = &pod[..] {
            survey.ask(about_each(&pod, Level::Pod), false).await;
            // A StatefulSet's pod of that name may have been elsewhere.
            if one.metadata.created() > survey.start {
                survey.ask(survey.everywhere(&subjects[0]), false).await;
            }
            return Ok(pod);
        }
        if *kind != Some("Pod") {
            survey.ask(about_each(&owned, Level::Owner), false).await;
            if survey.may_have_had_others(&owned) {
                survey.ask(survey.everywhere(&subjects[1]), false).await;
            }
            // A Deployment and a StatefulSet can have one name.
            for Part { period, .. } in survey.parts.iter_mut().filter(|_| kind.is_some()) {
                let context = period.context.clone();
                period.list_only(|one| {
                    !context.contains(one)
                        && one.label("owner_kind").is_none_or(|own| Some(own) == *kind)
                });
            }
        }
        if matches!(kind, None | Some("Pod")) && owned.is_empty() && !has_found(survey) {
            survey.ask(survey.everywhere(&subjects[0]), false).await;
        }
        Ok(owned)
    }
}

impl Wanted {
    pub fn is_node(&self) -> bool {
        matches!(self, Self::Named(Named { kind: Some("Node"), .. }))
    }

    /// Has the survey ask the nodes that it ran on. The text says why none of them knows it, if so.
    pub async fn ask(&self, survey: &mut Survey) -> anyhow::Result<Option<String>> {
        let named = if let Self::Named(named) = self { Some(named) } else { None };
        let namespace =
            named.and_then(|named| named.namespace.clone()).unwrap_or(survey.api.namespace.clone());
        let mut hint = None;
        let pods = match self {
            Self::Named(Named { kind: Some("Node"), name, .. }) => {
                survey.ask(vec![(name.as_str().into(), Subject::Everything)], false).await;
                return Ok(None);
            }
            Self::Named(named) => {
                let all: Vec<Pod> = survey.api.list(Some(&namespace), &[]).await?;
                let known: Vec<_> = all.iter().map(Pod::identity).collect();
                let typed = PodName { namespace: None, name: named.name.clone() };
                let like = if named.kind == Some("Pod") {
                    Selector::Pod(typed)
                } else {
                    Selector::Owner(typed)
                };
                hint = nearest(&like, &known);
                named.ask(survey, &namespace, &all).await?
            }
            Self::Labels(labels) => {
                let pods = survey.api.list(Some(&namespace), &[("labelSelector", labels)]).await?;
                survey.ask(about_each(&pods, Level::Pod), false).await;
                pods
            }
        };
        let is_placed = pods.iter().any(|pod| pod.spec.node_name.is_some());
        let missing = match &pods[..] {
            [] => format!(
                "the namespace {namespace} has no {self}, and no agent saw one in that time\n  {}",
                hint.unwrap_or("Choose another namespace with -n.".into())
            ),
            [first, ..] if !is_placed => format!(
                "the {self} is on no node yet: {}",
                first.why_not_running().unwrap_or_default()
            ),
            _ => format!(
                "no agent saw the {self} run in that time\n  Choose another time with --since or --at."
            ),
        };
        if !survey.has_asked() {
            bail!(missing);
        }
        Ok(Some(missing).filter(|_| !has_found(survey)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_read_as_kubectl_and_verdicts_write_it() {
        for (typed, kind, namespace, name) in [
            ("api", None, None, "api"),
            (" shop/api\n", None, Some("shop"), "api"),
            ("deploy/api", Some("Deployment"), None, "api"),
            ("deployment.apps/api", Some("Deployment"), None, "api"),
            ("StatefulSets/db", Some("StatefulSet"), None, "db"),
            ("sts/db", Some("StatefulSet"), None, "db"),
            ("shop/ds/logs", Some("DaemonSet"), Some("shop"), "logs"),
            ("shop/api-0/app", Some("Pod"), Some("shop"), "api-0"),
            ("node/ip-10-0-0-2.internal", Some("Node"), None, "ip-10-0-0-2.internal"),
        ] {
            assert_eq!(
                typed.parse(),
                Ok(Named { kind, namespace: namespace.map(Into::into), name: name.into() })
            );
        }
        for typed in ["", "shop/", "../api", "shop/api?watch=1", "a/b/c/d"] {
            assert!(typed.parse::<Named>().is_err(), "{typed}");
        }
    }
}
