//! `stallscope run`: serves the daemon until it is told to stop.

use std::{process::ExitCode, sync::Arc};

use clap::Args;
use stallscope_model::CgroupPath;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{Signals, scope_of};
use crate::{
    config::{Address, Config, Http, OptionalAddress},
    daemon::Daemon,
    export::otlp,
    http, privileges,
};

#[derive(Args)]
pub struct Arguments {
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9747]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Where to serve stacks and the recent history, or `off` [default: 127.0.0.1:9748]
    #[arg(long, value_name = "ADDR")]
    debug_listen: Option<OptionalAddress>,
    /// Measure only this cgroup and its descendants; can be repeated
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<CgroupPath>,
}

pub async fn run(arguments: Arguments, mut config: Config) -> anyhow::Result<ExitCode> {
    #[cfg(target_env = "gnu")]
    crate::glibc::return_freed_memory();
    config.http.listen = arguments.listen.unwrap_or(config.http.listen);
    config.http.debug_listen = arguments.debug_listen.unwrap_or(config.http.debug_listen);
    if !arguments.cgroups.is_empty() {
        config.scope.cgroups = arguments.cgroups;
    }
    let (scope, missing) = scope_of(&config.scope.cgroups, &config.host)?;
    let mut signals = Signals::catch()?;
    let server = http::Server::new(&config.http)?;
    let exporter = otlp::Exporter::new(&config.otlp)?;
    let listener = http::bind(config.http.listen, "--listen or http.listen").await?;
    let debug_listener = bind_debug(&config.http).await?;
    info!("listening on {}", listener.local_addr()?);
    for path in missing {
        warn!("the cgroup {path} doesn't exist; it will be measured once it does");
    }

    privileges::keep_for_collectors(&config)?;
    let daemon = Arc::new(Daemon::start(config, scope, exporter.wants_traces())?);
    daemon.supervise()?;
    privileges::keep_for_serving()?;
    daemon.start_storing()?;
    let exporter = exporter.start(Arc::clone(&daemon))?;
    tokio::select! {
        never = server.serve(listener, Arc::clone(&daemon)) => match never {},
        never = server.serve_debug(debug_listener, Arc::clone(&daemon)) => match never {},
        signal = signals.next() => info!("stopping on {signal}"),
    }
    exporter.measure_last(&daemon).await;
    daemon.finish_storing().await;
    daemon.runtime.stop().await;
    exporter.flush().await;
    Ok(ExitCode::SUCCESS)
}

/// An address that nobody chose isn't worth losing the metrics for.
async fn bind_debug(http: &Http) -> anyhow::Result<Option<TcpListener>> {
    let Some(address) = http.debug_listen.0 else { return Ok(None) };
    match http::bind(address, "--debug-listen or http.debug_listen").await {
        Ok(listener) => {
            info!("debug routes on {}", listener.local_addr()?);
            Ok(Some(listener))
        }
        Err(error) if http.debug_listen == Http::default().debug_listen => {
            warn!(
                "going on without profiles and `explain --since`: {}",
                error.to_string().replace("\n ", ".")
            );
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
