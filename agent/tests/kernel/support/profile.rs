//! Folded stacks, and what no output may hold.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;

use super::agent::Agent;

#[derive(Debug)]
pub struct Folded(pub Vec<Line>);

#[derive(Debug)]
pub struct Line {
    pub cgroup: String,
    pub state: String,
    /// Outermost first.
    pub frames: Vec<String>,
    pub seconds: f64,
}

impl Folded {
    pub fn parse(text: &str) -> Result<Self> {
        let line = |line: &str| {
            let (stack, microseconds) = line.rsplit_once(' ')?;
            let mut frames = stack.split(';').map(String::from);
            let (cgroup, state) = (frames.next()?, frames.next()?);
            let seconds = microseconds.parse::<u64>().ok()? as f64 / 1e6;
            Some(Line { cgroup, state, frames: frames.collect(), seconds })
        };
        let lines = text.lines().map(|text| line(text).with_context(|| format!("in {text:?}")));
        lines.collect::<Result<_>>().map(Self)
    }

    /// All that the daemon has kept. `filters` starts with `&`.
    pub fn recalled(agent: &Agent, filters: &str) -> Result<Self> {
        let path = format!("/debug/pprof/offcpu?since=5m&format=folded{filters}");
        Self::parse(agent.debug(&path)?.text()?)
    }

    pub fn seconds(&self, wanted: impl Fn(&Line) -> bool) -> f64 {
        self.0.iter().filter(|line| wanted(line)).map(|line| line.seconds).sum()
    }

    pub fn cgroups(&self) -> BTreeSet<&str> {
        self.0.iter().map(|line| line.cgroup.as_str()).collect()
    }

    pub fn states(&self) -> BTreeSet<&str> {
        self.0.iter().map(|line| line.state.as_str()).collect()
    }
}

/// All that the daemon serves and logs, by name, with pprof unzipped.
pub fn every_output(agent: &Agent) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut outputs = vec![("/metrics", agent.scrape()?.text.into())];
    for format in ["text", "json", "folded", "svg", "pprof"] {
        let response =
            agent.debug(&format!("/debug/explain?since=5m&state=all&format={format}"))?;
        ensure!(response.status == 200, "status {} for {format}", response.status);
        let mut body = response.body;
        if format == "pprof" {
            GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body)?;
        }
        outputs.push((format, body));
    }
    outputs.push(("the log", agent.process.stderr()?.into()));
    Ok(outputs)
}

/// Looks for the top of the address space in hexadecimal, in decimal and as a protobuf varint.
pub fn has_no_kernel_address(what: &str, output: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(output).to_lowercase();
    let is_address = |word: &&str| {
        word.len() >= 12 && word.starts_with("ffff") || word.len() == 20 && word.starts_with("1844")
    };
    if let Some(word) = text.split(|c: char| !c.is_ascii_hexdigit() && c != '.').find(is_address) {
        bail!("{what} holds {word}");
    }
    ensure!(!output.windows(3).any(|bytes| bytes == [0xff, 0xff, 1]), "{what} holds an address");
    Ok(())
}
