//! `open`: a workload's page, through a forwarded port.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use futures_util::{StreamExt, stream::FuturesUnordered};
use stallscope_analysis::{
    render::cluster,
    text::printable,
    times::{Past, Time},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use crate::{
    agents::Agents, api::Api, forward::Tunnel, options::Options, survey::Survey, target::Target,
    terminal,
};

/// In which the replica that is worst off is looked for.
const RECENT: Time = Time::ago(Duration::from_mins(1));

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The port on this machine [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
}

/// If the agent's pod has been replaced, it finds the new one.
async fn relay(
    mut browser: TcpStream,
    api: &Api,
    options: &Options,
    node: &str,
    first: &Agents,
) -> anyhow::Result<()> {
    let open =
        async |agents: &Agents| Tunnel::open(api, agents.on(node)?, options.agent_port).await;
    let mut tunnel = match open(first).await {
        Ok(tunnel) => tunnel,
        Err(_) => open(&Agents::find(api, options).await?).await?,
    };
    // Browsers drop connections at will.
    let _ = copy_bidirectional(&mut browser, &mut tunnel.stream).await;
    Ok(())
}

pub async fn run(
    Arguments { target, port, no_browser }: Arguments,
    options: &Options,
) -> anyhow::Result<()> {
    let wanted = target.parse()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener
        .with_context(|| format!("can't listen on port {port}; choose another with --port"))?;
    let mut survey = Survey::begin(options, Past::default(), RECENT).await?;
    let missing = wanted.ask(&mut survey).await?;
    let nodes = survey.finish()?;
    let reports = cluster::reports(&nodes, None);
    let first = reports.iter().filter_map(|(node, report)| Some((node, report.workloads.first()?)));
    let worst = first.min_by_key(|(_, workload)| (workload.leading().is_none(), !workload.stalled));
    let Some((node, workload)) = worst else { bail!(missing.unwrap_or_default()) };

    let place = serde_urlencoded::to_string([("workload", &*workload.name)])?;
    let url = format!(
        "http://{}/#{}",
        listener.local_addr()?,
        if wanted.is_node() { "" } else { &place }
    );
    terminal::tell(&printable(&format!(
        "Forwarding to the agent on {node}. Press Ctrl-C to stop."
    )));
    terminal::print(format!("{url}\n"))?;
    if !no_browser && let Err(error) = open::that_detached(&url) {
        terminal::tell(&format!(
            "note: can't start a browser ({error}); open that address yourself"
        ));
    }
    let mut relays = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => relays.push(relay(accepted?.0, &survey.api, options, node, &survey.agents)),
            Some(ended) = relays.next() => if let Err(error) = ended {
                terminal::tell(&printable(&format!("note: {node}: {error:#}")));
            },
        }
    }
}
