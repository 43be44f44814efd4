//! Completion, as kubectl asks a plugin for it: one choice a line, and then a directive.

use std::{collections::BTreeSet, io, time::Duration};

use clap::{Command, FromArgMatches};
use serde::Deserialize;
use stallscope_analysis::text::printable;

use crate::{
    api::{
        self, Api, Listed,
        objects::{Metadata, Node, Pod, Service},
    },
    options::Options,
    target::kind,
    terminal,
};

/// Cobra's directives: let the shell offer files, or don't.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";
/// Someone is waiting at the prompt.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

impl Listed for Namespace {
    const PLURAL: &str = "namespaces";
}

pub fn print_script() -> io::Result<()> {
    terminal::print("#!/bin/sh\nexec kubectl-stallscope __complete -- \"$@\"\n")
}

async fn connect(options: Option<Options>) -> Option<Api> {
    Api::connect(&Options { request_timeout: TIMEOUT, ..options? }).await.ok()
}

/// They begin as the word that is being typed does.
async fn targets(api: &Api, word: &str) -> anyhow::Result<Vec<String>> {
    let first = word.split_once('/').map(|(first, _)| first);
    let wanted = first.and_then(kind);
    let namespace = first.filter(|_| wanted.is_none()).unwrap_or(&api.namespace);
    let names: Vec<String> = match wanted {
        Some("Node") => {
            api.list::<Node>(None, &[]).await?.into_iter().map(|one| one.metadata.name).collect()
        }
        Some("Service") => api
            .list::<Service>(Some(namespace), &[])
            .await?
            .into_iter()
            .map(|one| one.metadata.name)
            .collect(),
        _ => {
            let pods: Vec<Pod> = api.list(Some(namespace), &[]).await?;
            let all = pods.iter().flat_map(|pod| [("Pod", &*pod.metadata.name), pod.owner()]);
            all.filter(|(kind, _)| wanted.is_none_or(|wanted| wanted == *kind))
                .map(|(_, name)| name.into())
                .collect()
        }
    };
    Ok(names
        .into_iter()
        .map(|name| first.map_or(name.clone(), |first| format!("{first}/{name}")))
        .collect())
}

/// `None` leaves it to the shell, which offers files.
async fn choices(mut root: Command, before: &[String], word: &str) -> Option<Vec<String>> {
    let typed = [root.get_name()].into_iter().chain(before.iter().map(String::as_str));
    let matches = root.clone().ignore_errors(true).try_get_matches_from(typed).unwrap_or_default();
    let options = Options::from_arg_matches(&matches).ok();
    root.build();
    let command =
        matches.subcommand_name().and_then(|name| root.find_subcommand(name)).unwrap_or(&root);
    let is_last = |flag: &&clap::Arg| {
        let forms = [
            flag.get_long().map(|long| format!("--{long}")),
            flag.get_short().map(|short| format!("-{short}")),
        ];
        flag.get_action().takes_values()
            && forms.iter().flatten().any(|form| before.last() == Some(form))
    };
    let found = match command.get_arguments().find(is_last) {
        Some(flag) => match flag.get_id().as_str() {
            _ if flag.get_value_names().is_some_and(|names| names[0] == "FILE") => return None,
            "context" => {
                let file = options.and_then(|options| api::kubeconfig(&options).ok());
                file.map(|file| file.contexts.into_iter().map(|one| one.name).collect())
            }
            "namespace" | "agent_namespace" if let Some(api) = connect(options.clone()).await => {
                let all = api.list::<Namespace>(None, &[]).await.ok();
                all.map(|all| all.into_iter().map(|one| one.metadata.name).collect())
            }
            _ => Some(
                flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
            ),
        },
        None if word.starts_with('-') => Some(
            command
                .get_arguments()
                .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
                .collect(),
        ),
        None if command.get_positionals().next().is_some()
            && let Some(api) = connect(options).await =>
        {
            targets(&api, word).await.ok()
        }
        None => Some(
            command
                .get_subcommands()
                .filter(|one| !one.is_hide_set())
                .map(|one| one.get_name().into())
                .collect(),
        ),
    };
    Some(found.unwrap_or_default())
}

/// The last of the `words` is being typed. A failure offers nothing.
pub async fn run(root: Command, words: &[String]) -> io::Result<()> {
    let (word, before) = words.split_last().map_or(("", &[][..]), |(word, before)| (word, before));
    let found = choices(root, before, word).await;
    let fitting: BTreeSet<_> = found.iter().flatten().filter(|one| one.starts_with(word)).collect();
    let lines: String = fitting.into_iter().map(|one| format!("{}\n", printable(one))).collect();
    terminal::print(format!(
        "{lines}{}\n",
        if found.is_some() { WITHOUT_FILES } else { WITH_FILES }
    ))
}
