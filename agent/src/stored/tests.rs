use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use stallscope_analysis::{
    diagnosis::{Diagnosis, Tracker, diagnose},
    incidents,
    times::Range,
};
use stallscope_collectors::platform::lock;
use stallscope_model::{
    Blame, Clocks, Coverage, Culprit, Identity, Increment, Moment, Period, Pod, Quota, Span,
    ThreadState::*, recording::Recording,
};
use tempfile::TempDir;

use super::{
    Reader, Source,
    files::{File, Level},
    writer::Saver,
};
use crate::{config::Config, history::History};

/// 2027-01-01T00:00:00Z.
const MIDNIGHT: u64 = 1_798_761_600;
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

fn wall(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(MIDNIGHT + seconds)
}

fn span(start: u64, end: u64) -> Span {
    Span { start: wall(start), end: wall(end) }
}

/// In memory, where syncing takes no time.
fn directory() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}

/// An agent on a node that has just booted, with clocks that the test moves.
struct Agent {
    history: Mutex<History>,
    tracker: Tracker,
    saver: Saver,
    now: Clocks,
}

impl Source for Mutex<History> {
    fn history(&self, now: Moment) -> History {
        lock(self).seal_if_ripe(now).clone()
    }

    fn ask(&self) {}
}

fn pod(name: &str) -> Identity {
    let (path, pod) = (format!("/pods/{name}"), Arc::new(Pod::guessed("shop", name, "0-0")));
    Identity::of_pod(&path, &pod).with_container(&format!("{path}/1"), "1", "app")
}

fn api() -> Identity {
    pod("api-5dd5756b68-x7k2p")
}

/// In 15 s, it runs for 3 s and waits so long for the CPU that /batch uses.
fn figures(victim: &Identity, queued: f64) -> Period {
    let mut period = Period::default();
    period.cpu.busy = 30.0;
    period.usage(&"/batch".into()).seconds[Running] = if queued > 1.0 { 27.0 } else { 1.0 };
    let usage = period.usage(victim);
    (usage.threads, usage.sleeps) = (1, 100);
    (usage.seconds[Running], usage.seconds[Runqueue]) = (3.0, queued);
    usage.held_up[Runqueue] = if queued > 1.0 { queued } else { 0.0 };
    let culprit = Culprit::Workload("/batch".into());
    let held_up = usage.held_up[Runqueue];
    usage.add_blame(&Blame { state: Runqueue, culprit, resource: None, seconds: queued, held_up });
    period
}

fn calm() -> Period {
    figures(&api(), 0.0625)
}

fn starved() -> Period {
    figures(&api(), 12.0)
}

impl Agent {
    fn boot(directory: &Path, at: u64) -> Self {
        Self::with(directory, at, &Config::default())
    }

    fn with(directory: &Path, at: u64, config: &Config) -> Self {
        let monotonic = Moment::default() + Duration::from_secs(20);
        let now = Clocks { monotonic, wall: Clocks::WALL.wall_time(wall(at)) };
        let saver = Saver::new(directory.into(), config, now);
        Self { history: Mutex::new(History::new(100)), tracker: Tracker::default(), saver, now }
    }

    fn measure(&mut self, mut period: Period, length: Duration) {
        let span = Span { start: self.now.monotonic, end: self.now.monotonic + length };
        self.now = Clocks { monotonic: span.end, wall: self.now.wall + length };
        (period.span, period.coverage.threads) = (Some(span), Coverage::of(span));
        let mut increment = Increment { period, samples: Vec::new() };
        self.tracker.add(&increment);
        increment.period.diagnosed = self.tracker.take_diagnosed();
        lock(&self.history).add(&increment);
    }

    /// As its thread would, two seconds after a measurement.
    fn store(&mut self) -> std::io::Result<()> {
        let delay = Duration::from_secs(2);
        let now = Clocks { monotonic: self.now.monotonic + delay, wall: self.now.wall + delay };
        while self.saver.work(&self.history, now, false)? {}
        Ok(())
    }

    fn run(&mut self, seconds: u64, period: &Period) -> &mut Self {
        for _ in 0..seconds / 15 {
            self.measure(period.clone(), Duration::from_secs(15));
            self.store().unwrap();
        }
        self
    }
}

fn ask(directory: &Path, start: u64, end: u64) -> Period {
    let range = Range { start: Some(wall(start)), end: Some(wall(end)) };
    Reader::open(directory).unwrap().sum(range, Moment::MAX).0.answer(range, Moment::MAX)
}

fn leading(period: &Period, name: &Identity) -> Option<Diagnosis> {
    diagnose(period).leading(name).cloned()
}

fn running(period: &Period) -> f64 {
    period.workloads[&api()].running()
}

fn unmeasured(period: &Period) -> &[Span] {
    &period.stretch.as_ref().unwrap().unmeasured
}

fn files(directory: &Path) -> Vec<File> {
    Reader::open(directory).unwrap().files.0
}

/// Calm, but for 03:10 to 03:20.
fn night(directory: &Path, config: &Config) {
    let mut agent = Agent::with(directory, 2 * HOUR, config);
    agent.run(70 * MINUTE, &calm()).run(10 * MINUTE, &starved()).run(110 * MINUTE, &calm());
}

#[test]
fn last_night_has_its_verdict_at_its_minute_and_in_the_whole_day() {
    let folder = directory();
    night(folder.path(), &Config::default());
    let at = |minute| ask(folder.path(), minute * MINUTE, (minute + 1) * MINUTE);
    assert!(leading(&at(189), &api()).is_none() && leading(&at(200), &api()).is_none());
    let day = ask(folder.path(), 0, 24 * HOUR);
    for (period, ended) in [(&at(195), None), (&day, Some("2027-01-01T03:20:00Z"))] {
        let found = leading(period, &api()).unwrap();
        assert_eq!(found.culprit.as_deref(), Some("/batch"));
        assert_eq!(found.when.began.as_deref(), Some("2027-01-01T03:10:00Z"));
        assert_eq!(found.when.ended.as_deref(), ended);
        assert_eq!(found.evidence["usual_share"], 0.0625 / 3.0625);
    }
    assert_eq!(unmeasured(&day), [span(0, 2 * HOUR), span(310 * MINUTE, 24 * HOUR)]);
    let listed: Vec<_> = incidents::list(&day).iter().map(|incident| incident.span).collect();
    assert_eq!(listed, [span(190 * MINUTE, 200 * MINUTE)]);
}

#[test]
fn any_stretch_has_each_of_its_periods_once_from_few_files() {
    let folder = directory();
    night(folder.path(), &Config::default());
    let reader = Reader::open(folder.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let first = random.u64(480..1239);
        let (start, end) = (15 * first, 15 * random.u64(first + 1..=1240));
        assert_eq!(running(&ask(folder.path(), start, end)), (end - start) as f64 / 5.0);
        let mut count = 0;
        reader.files.cover(span(start, end), Moment::MAX, |_| {
            count += 1;
            true
        });
        assert!(count <= 2 * 19 + 2 * 11 + 3, "{count} files for {start} to {end}");
    }
}

#[test]
fn when_it_is_full_an_incident_keeps_its_detail_and_no_time_is_lost() {
    let (folder, mut config) = (directory(), Config::default());
    config.history.max_megabytes = 1;
    night(folder.path(), &config);
    let bytes = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!(bytes.map(|bytes| bytes.next_multiple_of(4096)).sum::<u64>() <= 1_000_000);
    let length = |minute| ask(folder.path(), minute * MINUTE, (minute + 1) * MINUTE).length();
    assert_eq!([150, 195].map(|minute| length(minute).as_secs()), [300, 60]);
    assert_eq!(running(&ask(folder.path(), 0, 24 * HOUR)), 190.0 * 12.0);
}

#[test]
fn what_is_past_its_retention_goes_and_strangers_files_stay() {
    let (folder, mut config) = (directory(), Config::default());
    config.history.retention = Duration::from_hours(1);
    fs::write(folder.path().join("000001-1-2-period.stallscope.bak"), "").unwrap();
    night(folder.path(), &config);
    assert_eq!(Reader::open(folder.path()).unwrap().span(), Some(span(4 * HOUR, 310 * MINUTE)));
    assert!(folder.path().join("000001-1-2-period.stallscope.bak").exists());
}

#[test]
fn two_boots_have_the_same_monotonic_times_and_stay_apart() {
    let folder = directory();
    Agent::boot(folder.path(), 0).run(10 * MINUTE, &calm());
    Agent::boot(folder.path(), 20 * MINUTE).run(10 * MINUTE, &starved());
    assert!(leading(&ask(folder.path(), 0, 10 * MINUTE), &api()).is_none());
    let both = ask(folder.path(), 0, 30 * MINUTE);
    assert_eq!(unmeasured(&both), [span(10 * MINUTE, 20 * MINUTE)]);
    // It may have begun while nobody looked.
    let found = leading(&both, &api()).unwrap();
    assert_eq!((found.when.began, found.when.lasted_seconds), (None, 600.0));
    assert_eq!(found.evidence["usual_share"], 0.0625 / 3.0625);
}

#[test]
fn a_clock_that_is_set_back_corrects_the_times_before_it() {
    let folder = directory();
    let mut agent = Agent::boot(folder.path(), 2 * HOUR);
    agent.run(10 * MINUTE, &starved()).now.wall -= Duration::from_secs(8 * MINUTE);
    agent.run(10 * MINUTE, &calm());
    assert!(leading(&ask(folder.path(), 122 * MINUTE, 132 * MINUTE), &api()).is_none());
    let all = ask(folder.path(), 112 * MINUTE, 132 * MINUTE);
    assert_eq!((running(&all), unmeasured(&all)), (240.0, &[][..]));
    assert_eq!(incidents::list(&all)[0].span, span(112 * MINUTE, 122 * MINUTE));
}

#[test]
fn a_clock_that_is_wrong_for_two_minutes_moves_nothing_else() {
    for wrong in [
        Clocks::WALL.wall_time(wall(MINUTE)),
        SystemTime::UNIX_EPOCH + Duration::from_hours(1),
        Clocks::WALL.wall_time(wall(HOUR << 17)),
    ] {
        let folder = directory();
        let mut agent = Agent::boot(folder.path(), 0);
        agent.run(10 * MINUTE, &starved()).now.wall = wrong;
        agent.run(2 * MINUTE, &calm()).now.wall = Clocks::WALL.wall_time(wall(12 * MINUTE));
        agent.run(10 * MINUTE, &calm());
        let all = ask(folder.path(), 0, HOUR);
        assert_eq!(incidents::list(&all)[0].span, span(0, 10 * MINUTE));
        assert_eq!(running(&all), 22.0 * 12.0);
    }
}

#[test]
fn a_new_pod_inherits_what_was_usual_for_its_owner_alone() {
    for (name, usual) in [("api-7c9b6d8f54-b8n6w", true), ("web-7c9b6d8f54-b8n6w", false)] {
        let folder = directory();
        Agent::boot(folder.path(), 0).run(HOUR, &calm()).run(MINUTE, &figures(&pod(name), 12.0));
        let found = leading(&ask(folder.path(), HOUR, 2 * HOUR), &pod(name)).unwrap();
        assert_eq!(found.evidence["usual_share"].as_f64(), usual.then_some(0.0625 / 3.0625));
    }
}

#[test]
fn a_damaged_file_costs_only_itself_and_is_reported() {
    let folder = directory();
    let mut agent = Agent::boot(folder.path(), 0);
    let damage = |level, start| {
        let is_it = |file: &File| file.level == level && file.span().start == wall(start);
        let name = files(folder.path()).into_iter().find(is_it).unwrap().name();
        let bytes = fs::read(folder.path().join(&name)).unwrap();
        fs::write(folder.path().join(&name), &bytes[..bytes.len() / 2]).unwrap();
        name
    };
    agent.run(2 * MINUTE, &calm());
    let period = damage(Level::Period, 30);
    agent.run(2 * HOUR, &calm());
    // Its parts are still there.
    let hour = damage(Level::Hour, HOUR);
    let all = ask(folder.path(), 0, 122 * MINUTE);
    assert_eq!((running(&all), unmeasured(&all)), (122.0 * 12.0 - 3.0, &[span(30, 45)][..]));
    let problems = &all.stretch.unwrap().problems;
    assert!(problems.len() == 2 && problems[0].contains(&period) && problems[1].contains(&hour));
    assert!(problems[0].ends_with("is cut short, and was left out"), "{problems:?}");
    // And a part's time is in its sum.
    damage(Level::Period, 10 * MINUTE);
    assert_eq!(unmeasured(&ask(folder.path(), 10 * MINUTE, 11 * MINUTE)), []);
}

#[test]
fn what_could_not_be_written_is_written_later() {
    let folder = directory();
    let mut agent = Agent::boot(folder.path(), 0);
    agent.run(MINUTE, &calm());
    fs::create_dir(folder.path().join("draft")).unwrap();
    for _ in 0..40 {
        agent.measure(calm(), Duration::from_secs(15));
        agent.store().unwrap_err();
    }
    fs::remove_dir(folder.path().join("draft")).unwrap();
    agent.run(MINUTE, &calm());
    assert_eq!(running(&ask(folder.path(), 0, HOUR)), 12.0 * 12.0);
}

#[test]
fn an_agent_that_takes_over_adds_no_time_twice_and_outlasts_the_directory() {
    let folder = directory();
    let [mut old, mut new] = [(); 2].map(|()| Agent::boot(folder.path(), 0));
    for _ in 0..40 {
        old.run(15, &starved());
        new.measure(starved(), Duration::from_secs(15));
        new.store().unwrap_err();
    }
    drop(old);
    new.run(10 * MINUTE, &calm());
    let all = ask(folder.path(), 0, 20 * MINUTE);
    assert_eq!(incidents::list(&all)[0].span, span(0, 10 * MINUTE));
    assert_eq!(unmeasured(&all), [span(600, 615)]);

    fs::remove_dir_all(&folder).unwrap();
    new.run(MINUTE, &calm());
    assert_eq!(running(&ask(folder.path(), 0, HOUR)), 12.0);
}

#[test]
fn a_collector_that_reports_after_a_period_is_saved_goes_into_the_next() {
    let folder = directory();
    let mut agent = Agent::boot(folder.path(), 0);
    for _ in 0..4 {
        agent.run(15, &calm());
        let end = agent.now.monotonic + Duration::from_secs(5);
        let span = Span { start: end.minus(Duration::from_secs(15)), end };
        let mut period = Period { span: Some(span), ..Period::default() };
        period.coverage.sockets = Coverage::of(span);
        period.traffic.entry(api()).or_default().answers.count = 1.0;
        lock(&agent.history).add(&Increment { period, samples: Vec::new() });
    }
    agent.run(15, &calm());
    assert_eq!(ask(folder.path(), 0, HOUR).traffic[&api()].answers.count, 4.0);
}

#[test]
fn a_limit_is_remembered_after_its_container_is_replaced() {
    let folder = directory();
    let mut throttled = Period::default();
    let usage = throttled.usage(&api());
    (usage.seconds[Running], usage.seconds[Throttled], usage.held_up[Throttled]) =
        (1.5, 13.5, 13.5);
    let cgroup = api().cgroup().unwrap().to_owned();
    throttled
        .controls
        .quotas
        .insert(cgroup.as_str().into(), Quota { cpus: 0.1, period_seconds: 0.1, cgroup });
    let successor =
        api().at(stallscope_model::Level::Pod).clone().with_container("/pods/2", "2", "app");
    Agent::boot(folder.path(), 0).run(MINUTE, &throttled).run(2 * HOUR, &figures(&successor, 0.0));
    let summary = leading(&ask(folder.path(), 0, 3 * HOUR), &api()).unwrap().summary;
    assert!(summary.ends_with("was at its limit of 0.10 CPUs."), "{summary}");
}

#[test]
fn an_agent_that_leaves_a_namespace_out_shows_nothing_from_before_it_did() {
    let (folder, mut config) = (directory(), Config::default());
    Agent::boot(folder.path(), 0).run(MINUTE, &starved());
    config.kubernetes.exclude_namespaces = vec!["shop".into()];
    Agent::with(folder.path(), HOUR, &config).run(MINUTE, &figures(&"/cron".into(), 0.0));
    let mut reader = Reader::open(folder.path()).unwrap();
    reader.keep_filter(files(folder.path()).last().unwrap().filter.unwrap());
    let (sum, _) = reader.sum(Range { start: None, end: None }, Moment::MAX);
    assert!(sum.problems[0].contains("other namespaces"));
    let period = sum.finish();
    assert!(period.workloads.contains_key("/cron") && !period.workloads.contains_key(&api()));
    assert!(period.diagnosed.is_empty());
}

#[test]
fn every_recorded_incident_keeps_its_verdict_in_an_hours_sum() {
    let recordings = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/incidents");
    let verdicts = |period: &Period| {
        let all = diagnose(period);
        let all = all.all_leading().map(|one| (one.workload.clone(), one.summary.clone()));
        all.collect::<std::collections::BTreeMap<_, _>>()
    };
    let mut diagnosed = 0;
    for entry in fs::read_dir(recordings).unwrap() {
        let path = entry.unwrap().path();
        let period = Recording::read(fs::File::open(&path).unwrap()).unwrap().period;
        let (folder, expected) = (directory(), verdicts(&period));
        let mut agent = Agent::boot(folder.path(), 0);
        agent.now.monotonic = period.end().unwrap();
        agent.now.wall += Duration::from_secs(MINUTE);
        lock(&agent.history).add(&Increment { period, samples: Vec::new() });
        agent.saver.work(&agent.history, agent.now, true).unwrap();
        drop(agent);
        Agent::boot(folder.path(), 2 * HOUR).run(15, &calm());
        assert_eq!(files(folder.path())[0].level, Level::Hour);
        assert_eq!(verdicts(&ask(folder.path(), 0, HOUR)), expected, "{}", path.display());
        diagnosed += usize::from(!expected.is_empty());
    }
    assert!(diagnosed >= 60, "only {diagnosed} recordings have a verdict");
}
