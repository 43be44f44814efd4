//! What a day of stored history takes: the periods that an agent has just written, over and over.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use stallscope_model::recording::Recording;
use stallscope_model::{Clocks, Moment};

use super::summary::cell;
use super::tool::{Tool, total};
use crate::process::CommandExt as _;

fn files(directory: &Path) -> Result<Vec<fs::DirEntry>> {
    Ok(fs::read_dir(directory)?.collect::<Result<_, _>>()?)
}

fn fill(directory: &Path) -> Result<()> {
    let mut periods = Vec::new();
    for file in files(directory)? {
        if let Some((_, marks)) = file.file_name().to_string_lossy().split_once("-period") {
            periods.push((Recording::read(fs::File::open(file.path())?)?.period, marks.to_owned()));
        }
        fs::remove_file(file.path())?;
    }
    periods.retain(|(period, _)| period.length() >= Duration::from_secs(14));
    ensure!(!periods.is_empty(), "the agent has stored nothing");
    let end = SystemTime::now();
    let mut wall = end - Duration::from_hours(24);
    for (mut period, marks) in periods.into_iter().cycle() {
        let span = period.coverage.threads.span.context("a period has no time")?;
        period.move_to_wall_time(Clocks { monotonic: span.start, wall });
        let milliseconds = |time| Moment::of_wall_time(time).as_nanos() / 1_000_000;
        let start = milliseconds(wall);
        wall += span.length();
        if wall > end {
            break;
        }
        let name = format!("000001-{start}-{}-period{marks}", milliseconds(wall));
        fs::write(directory.join(name), Recording::new(period, None).into_bytes()?)?;
    }
    Ok(())
}

pub fn run(tool: &Tool, directory: &Path, rounds: u32) -> Result<()> {
    fill(directory)?;
    let agent = tool.start()?;
    let hours = || {
        let names = files(directory)?.into_iter().map(|file| file.file_name());
        anyhow::Ok(names.filter(|name| name.to_string_lossy().contains("-1h")).count())
    };
    let started = Instant::now();
    while hours()? < 25 {
        ensure!(started.elapsed().as_secs() < 600, "it hasn't merged the day\n{}", agent.log());
        sleep(Duration::from_secs(1));
    }
    let bytes: u64 = files(directory)?
        .iter()
        .flat_map(|file| file.metadata())
        .map(|about| about.len().next_multiple_of(4096))
        .sum();

    let address = agent.debug_address()?.to_string();
    let timed = |work: &dyn Fn() -> Result<()>| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let ask = |times: &[&str]| {
        let mut explain = Command::new(&tool.program);
        explain.args(["explain", "--agent", &address]).args(times).read().map(drop)
    };
    let scrape = || timed(&|| agent.request("/metrics", "Accept-Encoding: gzip\r\n").map(drop));
    let resident = || {
        anyhow::Ok(
            total(&agent.get("/metrics")?, "stallscope_agent_resident_bytes{process=\"agent") / 1e6,
        )
    };
    let before = resident()?;
    let mut rows = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        rows[0].push(timed(&|| ask(&["--at", "10h"]))?);
        rows[1].push(scrape()?);
        let (day, during) = scope(|threads| {
            let day = threads.spawn(|| timed(&|| ask(&["--since", "24h"])));
            sleep(Duration::from_millis(100));
            let during = scrape();
            (day.join().ok(), during)
        });
        rows[2].push(day.context("the question panicked")??);
        rows[3].push(during?);
    }
    println!("\nA day of its history");
    println!("{:<36}{:.0}", "On disk, MB", bytes as f64 / 1e6);
    let titles =
        ["explain --at, ms", "Scrape, ms", "explain --since 24h, ms", "Scrape meanwhile, ms"];
    for (title, row) in titles.into_iter().zip(rows) {
        println!("{title:<36}{}", cell(row.into_iter(), 0));
    }
    println!(
        "{:<36}{before:.0}, {:.0}",
        "Resident before, and at most, MB",
        agent.peak_bytes()? / 1e6
    );
    Ok(())
}
