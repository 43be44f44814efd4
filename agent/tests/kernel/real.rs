//! Postgres and Go services on two CPUs, beside an agent with its default settings. Each fault
//! follows its healthy twin.

use anyhow::{Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::clock::sleep;
use crate::support::machine;
use crate::support::programs::{Postgres, Services};
use crate::support::report::Report;
use crate::support::scrape::ANY;
use crate::support::workload::Workload;

const SECONDS: u32 = 4;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_light_load_a_slow_downstream_and_a_row_lock_are_no_stall),
        case!(a_busy_postgres_and_a_service_beside_it_are_measured_and_not_stalled),
        case!(a_hog_that_joins_them_is_named),
        case!(a_service_under_a_quota_is_throttled),
    ];
    let needs = [machine::two_cpus, machine::cpu_controller, machine::go, Postgres::is_installed];
    tests.map(|test| needs.into_iter().fold(test.host_only(), Test::needs)).into()
}

struct Run {
    scope: String,
    light: Report,
    busy: Report,
    with_hog: Report,
    with_quota: Report,
}

/// A shared machine's disk or CPUs can really stall for a moment. A wrong rule fails every time.
fn calmest(agent: &Agent, scope: &str, workloads: &[&str]) -> Result<Report> {
    let mut reports = std::iter::repeat_with(|| agent.look(SECONDS));
    let is_calm = |report: &Report| none_is_stalled(report, scope, workloads).is_ok();
    let calm = reports.by_ref().take(3).find(|report| report.as_ref().map_or(true, is_calm));
    calm.unwrap_or_else(|| agent.look(SECONDS))
}

const LIGHT: [&str; 3] = ["api", "front", "db"];
const BUSY: [&str; 2] = ["api", "db"];

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::controlled_by("cpu")?;
    tree.favour()?;
    let scope = tree.path();
    let (clients, api) = (tree.child("clients")?, tree.child("api")?);
    let postgres = Postgres::start(&tree.child("db")?)?;
    let services = Services::build()?;
    let (_api, address) = services.listen(&api, &["serve"])?;
    let _users = services.load(&clients, &address, 200)?;
    let agent = Stallscope::daemon(&tree).set("overhead.budget_percent", "1").start()?;

    let light = {
        let (_slow, downstream) = services.listen(&tree.child("slow")?, &["delay", "300"])?;
        let (_front, address) = services.listen(&tree.child("front")?, &["serve", &downstream])?;
        let _users = services.load(&clients, &address, 50)?;
        let _commits = postgres.bench(&clients, &["-c2", "--rate=200"])?;
        let _queue = postgres.contend_for_a_row(&clients)?;
        calmest(&agent, &scope, &LIGHT)?
    };

    let bench = postgres.bench(&clients, &["-c8", "-j2"])?;
    // Long enough for the budget to act.
    sleep(8.0);
    let busy = calmest(&agent, &scope, &BUSY)?;
    let hog = tree.child("hog")?;
    hog.set_weight(if hog.controls().is_v2() { 300 } else { 3072 })?;
    let mut spinners = Vec::new();
    for index in 0..2 {
        let spinner = Workload::spinning(&hog)?;
        spinner.pin_to(machine::nth_cpu(index)?)?;
        spinners.push(spinner);
    }
    let with_hog = agent.look(2 * SECONDS)?;
    drop((spinners, bench));

    api.set_quota(0.01)?;
    let with_quota = agent.look(SECONDS)?;
    api.set_quota(2.0)?;
    Ok(Run { scope, light, busy, with_hog, with_quota })
});

fn none_is_stalled(report: &Report, scope: &str, workloads: &[&str]) -> Result<()> {
    let expected: &[_] =
        if workloads == LIGHT { &[("front", "slow_peer"), ("db", "app_lock")] } else { &[] };
    for workload in workloads {
        let row = report.row(&format!("{scope}/{workload}"))?;
        ensure!(
            !row.stalled
                && row.diagnoses.iter().all(|one| expected.contains(&(workload, &one.kind)))
                && row.cause.is_none()
                && !row.finding.contains("CPU"),
            "{row:#?}"
        );
        ensure!(row.cpus_used > 0.001, "it had no load: {row:#?}");
    }
    Ok(())
}

fn a_light_load_a_slow_downstream_and_a_row_lock_are_no_stall() -> Result<()> {
    let run = RUN.get()?;
    none_is_stalled(&run.light, &run.scope, &LIGHT)?;
    run.light.row(&format!("{}/db", run.scope))?.has_diagnosis("app_lock", None)?;
    let front = run.light.row(&format!("{}/front", run.scope))?;
    front.has_diagnosis("slow_peer", Some(&format!("{}/slow", run.scope)))
}

fn a_busy_postgres_and_a_service_beside_it_are_measured_and_not_stalled() -> Result<()> {
    let Run { scope, busy, .. } = RUN.get()?;
    none_is_stalled(busy, scope, &BUSY)?;
    let db = busy.row(&format!("{scope}/db"))?;
    ensure!(db.stall_ratio > 0.1 && busy.unmeasured_seconds == 0.0, "{busy:#?}");
    // A worker of Postgres's can come and go.
    (busy.elapsed() * db.threads).check_within(0.08, "its threads' time", db.seconds(ANY))
}

fn a_hog_that_joins_them_is_named() -> Result<()> {
    let Run { scope, with_hog, .. } = RUN.get()?;
    let db = with_hog.row(&format!("{scope}/db"))?;
    ensure!(db.stalled && db.cause.as_deref() == Some("runqueue"), "{db:#?}");
    let first = db.culprits.iter().find(|culprit| culprit.kind != "self");
    ensure!(first.and_then(|first| first.name.clone()) == Some(format!("{scope}/hog")), "{db:#?}");
    db.has_diagnosis("cpu_neighbour", Some(&format!("{scope}/hog")))?;
    db.says(&format!("behind {scope}/hog"))
}

fn a_service_under_a_quota_is_throttled() -> Result<()> {
    let Run { scope, with_quota, .. } = RUN.get()?;
    let first = &with_quota.workloads[0];
    ensure!(
        first.name == format!("{scope}/api") && first.cause.as_deref() == Some("throttled"),
        "{with_quota:#?}"
    );
    first.has_diagnosis("cpu_quota", None)
}
