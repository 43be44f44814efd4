//! Every query of the dashboards and the rules, on real Prometheus servers that scrape real agents.

mod grafana;
mod rules;
mod scene;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::grafana::{Page, follow, items, links, text};
use self::scene::{History, Scene, UNIT, VICTIM};
use crate::harness::{Test, case};
use crate::prometheus::{SERVER_2, SERVER_3, VICTORIA_METRICS, installed};
use crate::support::{fault, machine};

const CLUSTER: &str = "stallscope-cluster";
const NODE: &str = "stallscope-node";
const AGENT: &str = "stallscope-agent";
const NATIVE: &str = "native-histograms,exemplar-storage";

/// No test machine has branch records.
const BRANCHES: &[&str] = &["stallscope_lbr_"];
/// Their panels are empty unless a disk or a lock does harm. `causes::series` has those series.
const NOT_STAGED: &[&str] = &["stallscope_disk_blame_", "stallscope_lock_blame_"];
/// Not every host's kernel has these, so they are left to the guest.
const FOR_THE_GUEST: &[&str] =
    &["stallscope_lbr_", "stallscope_schedstat_", "stallscope_pressure_", "stallscope_function_"];

pub fn tests() -> Vec<Test> {
    let is_this_boot = env::var("STALLSCOPE_LAB_TOPOLOGY").is_ok_and(|shape| shape == "1x1x2");
    let mut tests = rules::tests();
    tests.extend([
        case!(every_panel_is_described_and_names_only_known_metrics).without_root().host_only(),
        case!(with_every_collector_only_branch_panels_are_empty).only_if(is_this_boot),
        case!(they_work_at_each_level_with_native_histograms_and_without)
            .host_only()
            .needs(|| installed(&[SERVER_2, SERVER_3, VICTORIA_METRICS]))
            .needs(|| fault::open().map(drop))
            .needs(machine::two_cpus)
            .needs(machine::cpu_controller),
    ]);
    tests
}

/// This covers the branch panels, and queries that fall back on 0.
fn every_panel_is_described_and_names_only_known_metrics() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let shipped = fs::read_dir(root.join("deploy/helm/stallscope/dashboards"))?.count();
    ensure!(shipped == grafana::FILES.len(), "a dashboard is missing from these tests");
    let reference = fs::read_to_string(root.join("docs/metrics.md"))?;
    let is_known = |name: &str| {
        let base = ["_bucket", "_count", "_sum"].iter().find_map(|end| name.strip_suffix(end));
        reference.contains(&format!("| `{name}` |"))
            || base.is_some_and(|base| reference.contains(&format!("| `{base}` | histogram")))
    };
    for page in Page::all()? {
        for panel in page.panels() {
            let title = text(&panel["title"]);
            ensure!(!text(&panel["description"]).is_empty(), "{title} has no description");
            for query in items(&panel["targets"]).map(|target| text(&target["expr"])) {
                let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
                for name in words.filter(|word| word.starts_with("stallscope_")) {
                    ensure!(is_known(name), "{title} asks for {name}, which isn't a metric");
                }
            }
            for (_, url) in links(panel) {
                follow(url, &Value::Null).with_context(|| format!("a link of {title}"))?;
            }
        }
    }
    Ok(())
}

fn with_every_collector_only_branch_panels_are_empty() -> Result<()> {
    let mut scene = Scene::new()?;
    let settings = [
        ("collectors.schedstat.enable_sysctl", "true"),
        ("collectors.funclat.functions", "do_sys_openat2"),
        ("collectors.funclat.trace_threshold", "1us"),
    ];
    scene.add_agent("container", &settings)?;
    let server = scene.watch(Path::new("/bin/prometheus"), NATIVE)?;
    scene.load()?;
    let history = scene.record(server)?;
    let viewer = Viewer { history: &history, traces: Some(&scene.end()?), excused: BRANCHES };
    viewer.opens_everything()?;
    viewer.finds_the_cause("container", "pod")
}

fn they_work_at_each_level_with_native_histograms_and_without() -> Result<()> {
    let mut scene = Scene::new()?;
    let classic = "stallscope_runqueue_wait_seconds,stallscope_syscall_duration_seconds,stallscope_answer_seconds";
    scene.add_agent("container", &[("metrics.classic_buckets", classic)])?;
    scene.add_agent("pod", &[("metrics.level", "pod")])?;
    scene.add_agent("owner", &[("metrics.level", "owner")])?;
    let native = scene.watch(&machine::tool(SERVER_3)?, NATIVE)?;
    let classic = scene.watch(&machine::tool(SERVER_2)?, "exemplar-storage")?;
    let victoria = scene.watch_with_victoria_metrics()?;
    scene.load()?;
    let (native, classic) = (scene.record(native)?, scene.record(classic)?);
    let victoria = classic.on(victoria)?;
    let traces = scene.end()?;
    let traces = Some(&traces[..]);

    let viewer = Viewer { history: &native, traces, excused: FOR_THE_GUEST };
    viewer.opens_everything()?;
    for (node, column) in [("container", "container"), ("pod", "pod"), ("owner", "owner")] {
        viewer.finds_the_cause(node, column).with_context(|| format!("at the level {node}"))?;
    }

    let viewer = Viewer { history: &classic, ..viewer };
    viewer.opens_everything().context("with classic buckets")?;
    viewer.finds_the_cause("container", "pod").context("with classic buckets")?;

    let other = Viewer { history: &victoria, traces: None, ..viewer };
    Page::all()?.iter().try_for_each(|page| other.opens(page)).context("on VictoriaMetrics")?;
    other.finds_the_cause("container", "pod").context("on VictoriaMetrics")?;
    let fires = |history: &History, query| {
        anyhow::Ok(items(&history.ask("query", "query", query)?["result"]).count() > 0)
    };
    for [name, query] in &rules::alerts()? {
        // Those that give way to a diagnosis can hold for a moment on either server.
        let is_sure = fires(&classic, query)? && !rules::GIVE_WAY.contains(&&**name);
        ensure!(fires(&victoria, query)? || !is_sure, "{name} is quiet on VictoriaMetrics");
    }

    // By default a workload's histogram has only +Inf. What needs more stays empty, and its panel shows
    // the mean or says why.
    let page = Page::open("stallscope-workload")?.choose("node", "pod")?;
    let excused = [FOR_THE_GUEST, &["_bucket"]].concat();
    for viewer in [viewer, other] {
        Viewer { excused: &excused, ..viewer }.opens(&page).context("with no buckets")?;
        for panel in page.panels() {
            let targets = || items(&panel["targets"]);
            let needs_buckets = |target: &&Value| text(&target["expr"]).contains("_bucket");
            for target in targets().filter(needs_buckets) {
                ensure!(page.series(target, viewer.history)?.is_empty(), "{}", target["expr"]);
            }
            let says_why =
                text(&panel["fieldConfig"]["defaults"]["noValue"]).contains("classic_buckets");
            ensure!(
                says_why || targets().any(|target| !needs_buckets(&target)),
                "{}",
                panel["title"]
            );
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Viewer<'a> {
    history: &'a History,
    /// The ids of those that the backend has. `None` if the server keeps no exemplars.
    traces: Option<&'a [String]>,
    /// A query that holds one of these must run, but may be empty.
    excused: &'a [&'a str],
}

impl Viewer<'_> {
    fn opens(&self, page: &Page) -> Result<()> {
        let mut faults = Vec::new();
        for panel in page.panels() {
            for target in items(&panel["targets"]) {
                let (title, query) = (text(&panel["title"]), text(&target["expr"]));
                let series = page.series(target, self.history)?;
                if self.excused.iter().chain(NOT_STAGED).any(|word| query.contains(word)) {
                    continue;
                }
                if series.is_empty() {
                    faults.push(format!("{title} is empty: {query}"));
                }
                if let Some(traces) = self.traces.filter(|_| target["exemplar"] == true) {
                    let linked = page.traces(target, self.history)?;
                    if linked.is_empty() || !linked.iter().all(|id| traces.contains(id)) {
                        faults.push(format!("{title} links to the traces {linked:?}"));
                    }
                }
            }
        }
        ensure!(faults.is_empty(), "on {}:\n{}", page.uid(), faults.join("\n"));
        Ok(())
    }

    fn figure(&self, page: &Page, title: &str) -> Result<f64> {
        Ok(page.read(title, self.history)?.first().with_context(|| format!("no {title}"))?.1)
    }

    /// Each dashboard as it is at first, and the alerts.
    fn opens_everything(&self) -> Result<()> {
        for page in Page::all()? {
            self.opens(&page)?;
            for (variable, options) in page.options(self.history)? {
                ensure!(!options.is_empty(), "{variable} on {} offers nothing", page.uid());
            }
        }
        let ailing = Page::open(AGENT)?.choose("node", "ailing")?;
        for (title, expected) in [
            ("Agents", 1.0),
            ("Agents not answering", 0.0),
            ("Failed collectors", 1.0),
            ("Agents without the Kubernetes API", 1.0),
        ] {
            let found = self.figure(&ailing, title)?;
            ensure!(found == expected, "{title} is {found}");
        }
        ensure!(self.figure(&Page::open(CLUSTER)?, "Nodes not measured")? == 1.0);

        let said = items(&self.history.alerts).map(|alert| text(&alert["annotations"]["summary"]));
        let said: Vec<_> = said.collect();
        for verdict in [
            &format!(
                "shop/{VICTIM} (app) is slow because it waits for CPUs that jobs/batch is using."
            ),
            "shop/cache-0 (app) is slow because it is at a CPU limit.",
        ] {
            ensure!(said.contains(&verdict), "{said:#?}");
        }
        for page in Page::all()? {
            let first = page.panels().find(|panel| panel["type"] != "row").context("no panel")?;
            let rows = page.read(text(&first["title"]), self.history)?;
            for [owner, kind, culprit] in
                [["api", "cpu_neighbour", "batch"], ["cache", "cpu_quota", ""]]
            {
                let mut own = rows.iter().filter(|(row, _)| row["owner"] == owner).peekable();
                let is_right = own.peek().is_some()
                    && own.all(|(row, _)| row["kind"] == kind && text(&row["culprit"]) == culprit);
                ensure!(is_right, "{} opens with {rows:?}", page.uid());
            }
        }
        ensure!(!said.iter().any(|line| line.contains("sidecar")), "{said:#?}");
        Ok(())
    }

    /// Goes from the ranking to each stalled workload, by the link in `column` for a pod.
    fn finds_the_cause(&self, node: &str, column: &str) -> Result<()> {
        self.opens(&Page::open(NODE)?.choose("node", node)?)?;
        let cluster = Page::open(CLUSTER)?.choose("node", node)?;
        let title = "Most stalled workloads";
        let ranking = cluster.read(title, self.history)?;
        ensure!(!ranking.iter().any(|(row, _)| row["container"] == "sidecar"), "{ranking:?}");
        ensure!(ranking.iter().all(|(_, ratio)| (0.0..=1.0).contains(ratio)), "{ranking:?}");
        let click = |column: &str, label: &str, value: &str| {
            let found = ranking.iter().find(|(row, _)| text(&row[label]).ends_with(value));
            let (row, _) = found.with_context(|| format!("no {value} in {ranking:?}"))?;
            let link = links(cluster.panel(title)?).find(|(on, _)| *on == column);
            anyhow::Ok((row, follow(link.context("no link")?.1, row)?.choose("node", node)?))
        };

        for (_, page) in [click(column, "owner", "api")?, click("cgroup", "cgroup", UNIT)?] {
            self.opens(&page)?;
            let culprits = page.read("Who it waits behind", self.history)?;
            let first = &culprits.first().context("no culprit")?.0;
            let is_hog = first["culprit_namespace"] == "jobs" && first["culprit"] == "batch";
            ensure!(is_hog, "{culprits:?}");
            ensure!(self.figure(&page, "Stuck threads")? >= 1.0);
            ensure!(self.figure(&page, "CPU in use")? > 0.0);
            ensure!(self.figure(&page, "Throttling")? == 0.0);
        }

        let (row, page) = click(column, "owner", "cache")?;
        ensure!(row["state"] == "throttled", "{row}");
        ensure!(self.figure(&page, "Throttling")? > 0.25);
        ensure!(self.figure(&page, "Threads")? == 1.0);
        ensure!(page.options(self.history)?["owner"] == ["api", "cache"]);
        ensure!(self.figure(&cluster, "Stalled workloads")? >= 3.0);
        Ok(())
    }
}
