//! `explain --open`: a recording on the page.

use std::{net::Ipv4Addr, process::ExitCode};

use anyhow::Context;
use stallscope_model::recording::Recording;
use tokio::net::TcpListener;

use crate::{commands::Signals, http, terminal};

pub async fn show(recording: Recording) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::catch()?;
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("can't listen on 127.0.0.1")?;
    let url = format!("http://{}/", listener.local_addr()?);
    terminal::print_error!("Showing the recording at {url} until you press Ctrl-C.");
    if let Err(error) = open::that_detached(&url) {
        terminal::print_error!("note: can't start a browser ({error}); open that address yourself");
    }
    tokio::select! {
        served = http::serve_recording(listener, recording) => match served? {},
        _ = signals.next() => Ok(ExitCode::SUCCESS),
    }
}
