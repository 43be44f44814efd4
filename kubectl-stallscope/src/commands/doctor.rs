//! `doctor`: which nodes are measured, and why others aren't.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use anyhow::Context;
use clap::Args;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use stallscope_analysis::{
    render::cluster::by_node,
    text::{count, printable, wrap},
};
use stallscope_model::status::Status;

use crate::{
    agents::Agents,
    api::{Api, objects::Node},
    forward,
    options::{Options, Output},
    terminal::{self, Progress},
};

/// Seconds. With more, two nodes' periods may not be seen to overlap.
const CLOCK_SLACK: f64 = 10.0;
/// No diagnosis is made without it.
const ESSENTIAL: &str = "offcpu";

#[derive(Args)]
pub struct Arguments {
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    node: Arc<str>,
    measured: bool,
    /// Whether an agent could run there.
    #[serde(skip)]
    is_expected: bool,
    /// Why it isn't measured, or what its measurements lack.
    problems: Vec<String>,
    agent: Option<Status>,
}

/// `asked` and `answered` are this machine's times.
fn problems(status: &Status, [asked, answered]: [f64; 2]) -> Vec<String> {
    let own = env!("CARGO_PKG_VERSION");
    let collectors = status.collectors.iter().filter_map(|one| {
        let (name, state) = (&one.name, &one.state);
        match (&one.cause, &one.remedy) {
            (Some(cause), Some(remedy)) => Some(format!("{name} is {state}: {cause}. {remedy}")),
            _ => (name == ESSENTIAL && state != "running").then(|| format!("{name} is {state}")),
        }
    });
    let skew = status.time - status.time.clamp(asked, answered.max(asked));
    let others = [
        (status.version != own).then(|| format!("the agent is version {}, and this plugin {own}", status.version)),
        (!status.history.on_disk).then(|| "only the last 15 minutes are kept; set the chart's history.enabled".into()),
        status.history.problem.clone(),
        (skew.abs() > CLOCK_SLACK).then(|| {
            let side = if skew > 0.0 { "ahead of" } else { "behind" };
            format!("the clock is {:.0} s {side} this machine's, so --at and chains across nodes can miss", skew.abs())
        }),
    ];
    collectors.chain(others.into_iter().flatten()).collect()
}

async fn examine(
    api: &Api,
    agents: &Agents,
    port: u16,
    name: Arc<str>,
    node: Option<Node>,
) -> Finding {
    let now = || Timestamp::now().as_duration().as_secs_f64();
    let asked = now();
    let status = async {
        let body = forward::get(api, agents.on(&name)?, port, "/debug/status").await?;
        serde_json::from_slice::<Status>(&body)
            .context("the agent's answer can't be read; check --agent-port, or upgrade the plugin")
    };
    let status = status.await;
    let is_expected = node.as_ref().is_none_or(Node::can_be_measured);
    let problems = match &status {
        Ok(status) => problems(status, [asked, now()]),
        Err(_) if !is_expected => {
            vec!["there is no Linux kernel that an agent could look at".into()]
        }
        Err(_) if node.is_some_and(|node| node.is_down()) => {
            vec!["the node isn't Ready, and no agent answers".into()]
        }
        Err(error) => vec![error.to_string()],
    };
    let agent = status.ok();
    let mut collectors = agent.iter().flat_map(|status| &status.collectors);
    let measured = collectors
        .any(|one| one.name == ESSENTIAL && matches!(&*one.state, "running" | "degraded"));
    Finding { node: name, measured, is_expected, problems, agent }
}

fn text(findings: &[Finding]) -> String {
    let measured = findings.iter().filter(|one| one.measured).count();
    let mut text = format!("Measured: {measured} of {}.\n", count(findings.len(), "node"));
    for (is_measured, title) in [(false, "Not measured"), (true, "Measured, with limits")] {
        let nodes = findings.iter().filter(|one| one.measured == is_measured);
        let lines = by_node(
            nodes.flat_map(|one| one.problems.iter().map(|problem| (&*one.node, &**problem))),
        );
        if !lines.is_empty() {
            text += &format!(
                "\n{title}\n{}",
                lines.iter().map(|line| wrap(2, line)).collect::<String>()
            );
        }
    }
    text
}

pub async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<ExitCode> {
    let api = Api::connect(options).await?;
    let agents = Agents::find(&api, options).await?;
    let mut nodes: BTreeMap<_, _> = agents.nodes().map(|name| (Arc::clone(name), None)).collect();
    match api.list::<Node>(None, &[]).await {
        Ok(all) => nodes
            .extend(all.into_iter().map(|node| (node.metadata.name.as_str().into(), Some(node)))),
        Err(error) => terminal::tell(&printable(&format!(
            "note: nodes that have no agent aren't named: {error}"
        ))),
    }
    let mut progress = Progress::new(nodes.len());
    let findings = stream::iter(nodes)
        .map(|(name, node)| examine(&api, &agents, options.agent_port, name, node));
    let findings =
        findings.buffer_unordered(options.parallel.get()).inspect(move |_| progress.step());
    let mut findings: Vec<_> = findings.collect().await;
    findings.sort_by(|a, b| a.node.cmp(&b.node));
    terminal::print(match arguments.output {
        Output::Text => text(&findings),
        Output::Json => {
            serde_json::to_string_pretty(&serde_json::json!({"nodes": findings}))? + "\n"
        }
    })?;
    let is_whole = findings.iter().all(|one| one.measured || !one.is_expected);
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
