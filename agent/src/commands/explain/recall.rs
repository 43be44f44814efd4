//! Asks the running agent about the recent past. Needs no privileges.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use clap::ValueEnum;
use stallscope_collectors::duration;

use crate::{
    cli::{self, UsageError},
    config::Address,
    views::Format,
};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub fn recall(
    agent: Address,
    since: Duration,
    format: Format,
    arguments: &cli::Explain,
) -> anyhow::Result<Vec<u8>> {
    let query = serde_urlencoded::to_string([
        ("since", Some(duration::format(since))),
        ("format", format.to_possible_value().map(|value| value.get_name().into())),
        ("cgroup", arguments.target.cgroup.as_ref().map(ToString::to_string)),
        ("pod", arguments.target.pod.as_ref().map(ToString::to_string)),
        ("state", arguments.state.as_ref().map(|states| states.text.clone())),
    ])?;
    let address = match agent.0 {
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, any.port()).into()
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, any.port()).into()
        }
        address => address,
    };
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE).map_err(|error| {
        anyhow!(
            "no agent answers on {address}: {error}\n  --since needs `stallscope run` to have been running. If its debug address \
             is another, give it with --agent. Without --since, explain measures from now on."
        )
    })?;
    // HTTP/1.0, so that the body simply ends with the connection.
    let mut answer = Vec::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    write!(stream, "GET /debug/explain?{query} HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
    stream
        .take(MAX_ANSWER_BYTES)
        .read_to_end(&mut answer)
        .with_context(|| format!("reading the answer of {address}"))?;

    let head = answer
        .windows(4)
        .position(|bytes| bytes == b"\r\n\r\n")
        .map_or(answer.len(), |end| end + 4);
    let body = answer.split_off(head);
    let reason = || String::from_utf8_lossy(&body[..body.len().min(1000)]).trim_end().to_owned();
    let length = format!("content-length: {}\r\n", body.len());
    let is_whole = String::from_utf8_lossy(&answer).contains(&length);
    match answer.split(|&byte| byte == b' ').nth(1) {
        Some(b"200") if is_whole => Ok(body),
        Some(b"200") => bail!("the answer of {address} was cut short; try again, or ask for less"),
        Some(b"400") => Err(UsageError(reason()).into()),
        Some(b"503" | b"429") => bail!("{}", reason()),
        _ => bail!(
            "what listens on {address} is not stallscope's debug address; check http.debug_listen"
        ),
    }
}
