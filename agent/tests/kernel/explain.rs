//! `explain`, for each kind of target.

use anyhow::{Context, Result, bail, ensure};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, timed};
use crate::support::report::{Report, Row};
use crate::support::scrape::{ANY, BLOCKED, RUNNABLE, RUNNING, RUNQUEUE, States};
use crate::support::workload::Workload;
use crate::support::{machine, puppet};

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_cgroup_covers_its_descendants).host_only().needs(machine::two_cpus),
        case!(a_pid_covers_its_threads_and_not_its_neighbours).thorough(),
        case!(a_command_covers_its_descendants_and_gives_the_exit_status).thorough(),
        case!(the_table_names_workloads_and_passes_no_control_characters).host_only(),
        case!(no_target_puts_the_most_stalled_workload_first).thorough().guest_only(),
        case!(a_missing_cgroup_is_a_usage_error),
        case!(a_missing_pid_is_a_usage_error),
        case!(a_commands_own_output_stays_out_of_the_report).host_only(),
    ]
}

impl Report {
    /// Runs `explain`, which must measure for at least `seconds` and exit with `status`.
    fn of(explain: Stallscope, seconds: f64, status: i32) -> Result<Self> {
        let (output, during) = timed(|| explain.output())?;
        let report = Self::parse(&output.exits(status)?.stdout)?;
        let possible = Bounds::between(seconds, during.width());
        possible.check("duration_seconds", report.duration_seconds)?;
        Ok(report)
    }

    fn only_row(&self) -> Result<&Row> {
        match &self.workloads[..] {
            [row] => Ok(row),
            _ => bail!("expected one workload: {self:#?}"),
        }
    }

    /// Checks that `threads` threads were in `states` all along.
    fn check(&self, row: &Row, threads: u32, states: States) -> Result<()> {
        ensure!(row.threads == threads, "expected {threads} threads: {row:#?}");
        ensure!(!row.finding.is_empty(), "no finding: {row:#?}");
        let expected = self.elapsed() * threads;
        let what = format!("{} against threads x duration_seconds", row.name);
        expected.check(&what, row.seconds(ANY))?;
        expected.check(&what, row.seconds(states)).with_context(|| format!("{:?}", row.seconds))
    }
}

fn explain_for_a_second() -> Stallscope {
    Stallscope::command(&["explain", "--json", "--duration", "1s"]).stackless_in_guests()
}

fn a_cgroup_covers_its_descendants() -> Result<()> {
    let tree = Tree::new()?;
    let scope = tree.child("in")?;
    let (idle, busy) = (scope.child("idle")?, scope.child("deeper/busy")?);
    let _outsider = Workload::asleep(&tree.child("out")?, 1)?;
    let _sleeper = Workload::asleep(&idle, 3)?;
    let _spinners = [Workload::spinning(&busy)?, Workload::spinning(&busy)?];

    let report = Report::of(explain_for_a_second().cgroup(&scope), 1.0, 0)?;
    ensure!(report.workloads.len() == 2, "expected two workloads: {report:#?}");
    report.check(report.row(&idle.path())?, 3, BLOCKED)?;
    let row = report.row(&busy.path())?;
    report.check(row, 2, RUNNABLE)?;

    // One of the two is always waiting, and both are while the CPU serves anyone else.
    let waiting = row.seconds(RUNQUEUE) / row.seconds(RUNNABLE);
    ensure!(waiting >= 0.49 && row.seconds(RUNNING) > 0.0, "two spinners share a CPU: {row:#?}");
    Bounds::exactly(waiting).check("stall_ratio", row.stall_ratio)?;
    ensure!(row.finding.contains("CPU"), "the finding doesn't name the CPU: {row:#?}");
    Ok(())
}

fn a_pid_covers_its_threads_and_not_its_neighbours() -> Result<()> {
    let tree = Tree::new()?;
    let target = Workload::asleep(&tree, 3)?;
    let _neighbour = Workload::napping(&tree)?;
    let explain = explain_for_a_second().args(&["--pid", &target.pid().to_string()]);
    let report = Report::of(explain, 1.0, 0)?;
    report.check(report.only_row()?, 3, BLOCKED)
}

fn a_command_covers_its_descendants_and_gives_the_exit_status() -> Result<()> {
    let explain = Stallscope::command(&["explain", "--json", "--"])
        .stackless_in_guests()
        .args(&[std::env::current_exe()?])
        .args(&[puppet::SUBCOMMAND, "spin 0.2", "children 2 0.6", "exit 7"]);
    let report = Report::of(explain, 0.8, 7)?;
    let row = report.only_row()?;
    ensure!(row.name.contains("kernel"), "not named after the command: {row:#?}");

    // The parent spins, and then all three sleep. The children don't exist during the spin.
    let at_most = 3.0 * report.elapsed().high - 2.0 * 0.2;
    Bounds::between(0.2 + 3.0 * 0.6, at_most).check("all states", row.seconds(ANY))?;
    Bounds::between(0.2, at_most - 2.0 * 0.6).check("runnable", row.seconds(RUNNABLE))?;
    Bounds::between(2.5 * 0.6, at_most - 0.2).check("blocked", row.seconds(BLOCKED))
}

fn a_commands_own_output_stays_out_of_the_report() -> Result<()> {
    let explain = |flags: &[&str]| {
        Stallscope::command(&["explain", "--json"])
            .args(flags)
            .args(&["--", "/bin/echo", "its own"])
            .output()
    };
    let piped = explain(&[])?;
    Report::parse(&piped.exits(0)?.stdout)?.only_row()?;
    piped.complains_of("its own")?;
    let apart = explain(&["--output", "/dev/null"])?;
    ensure!(apart.exits(0)?.stdout == "its own\n", "{apart:?}");
    Ok(())
}

fn the_table_names_workloads_and_passes_no_control_characters() -> Result<()> {
    let tree = Tree::new()?;
    let _plain = Workload::napping(&tree.child("plain")?)?;
    let _escape = Workload::napping(&tree.child("red\x1b[31m\r")?)?;
    let explain = Stallscope::command(&["explain", "--duration", "300ms"]).cgroup(&tree);
    let output = explain.output()?;

    let table = &output.exits(0)?.stdout;
    for word in ["/plain", "/red", "running", "cpu"] {
        ensure!(table.to_lowercase().contains(word), "no {word:?} in the table:\n{table}");
    }
    ensure!(!table.contains(['\x1b', '\r']), "a name reached the terminal raw: {table:?}");
    Ok(())
}

fn no_target_puts_the_most_stalled_workload_first() -> Result<()> {
    let tree = Tree::new()?;
    let _idle = Workload::asleep(&tree.child("idle")?, 8)?;
    let crowded = tree.child("crowded")?;
    let _spinners = (0..3).map(|_| Workload::spinning(&crowded)).collect::<Result<Vec<_>>>()?;

    let report = Report::of(explain_for_a_second(), 1.0, 0)?;
    // The kernel's own threads can be more stalled, while they free an earlier test's programs.
    let first = report.workloads.iter().find(|row| row.name != "/").context("no workloads")?;
    ensure!(first.name == crowded.path(), "{report:#?}");
    report.check(first, 3, RUNNABLE)
}

fn a_missing_cgroup_is_a_usage_error() -> Result<()> {
    let tree = Tree::new()?;
    let _present = Workload::asleep(&tree.child("missed")?, 1)?;
    let missing = format!("{}/missing", tree.path());
    let output = explain_for_a_second().args(&["--cgroup", &missing]).output()?;
    output.exits(2)?.complains_of(&missing)?;
    output.complains_of(&format!("{}/missed", tree.path()))
}

fn a_missing_pid_is_a_usage_error() -> Result<()> {
    // Above the highest id that any kernel gives out.
    let missing = "4194305";
    let explain = explain_for_a_second().args(&["--pid", missing]);
    explain.output()?.exits(2)?.complains_of(missing)
}
