//! Reports and diffs as text.

use stallscope_analysis::text;

use super::{
    diff::{Change, Diff, Section},
    figures::{Figure, Figures},
    report::{Origin, Part, Report},
};

/// The figures shown without `--raw`, each with its heading.
type Columns = [(&'static str, &'static str)];

const CPU: &Columns = &[
    ("running_seconds", "running"),
    ("waiting_seconds", "waiting"),
    ("waiting_percent", "wait/run"),
    ("pcount", "slices"),
    ("sched_count", "schedules"),
    ("idle_switch_percent", "to idle"),
    ("ttwu_count", "wakeups"),
    ("local_wakeup_percent", "local"),
    ("yld_count", "yields"),
];

const BALANCING: &Columns = &[
    ("lb_count", "attempts"),
    ("seconds_between_attempts", "every"),
    ("jiffies_between_attempts", "every (jiffies)"),
    ("lb_balanced", "unneeded"),
    ("lb_failed", "failed"),
    ("successes", "succeeded"),
    ("lb_gained", "pulled"),
    ("pulled_per_success", "per success"),
];

const SINGLES: &Columns = &[
    ("alb_count", "active attempts"),
    ("alb_failed", "active failures"),
    ("alb_pushed", "pushed"),
    ("ttwu_wake_remote", "remote wakeups"),
    ("ttwu_move_affine", "affine wakeups"),
];

fn show(figure: Figure) -> String {
    match figure {
        Figure::Count(count) => count.to_string(),
        Figure::Seconds(0.0) => "0 s".into(),
        Figure::Seconds(seconds) => text::seconds(seconds),
        Figure::Percent(percent) => format!("{percent:.1}%"),
        Figure::Ratio(ratio) => format!("{ratio:.2}"),
        Figure::Absent => "-".into(),
    }
}

fn describe(origin: &Origin) -> String {
    let Origin { schedstat_version, kernel, length, cpu_list } = origin;
    let time = match length.seconds {
        Some(seconds) => format!("{} ({} jiffies)", text::seconds(seconds), length.jiffies),
        None => format!("{} jiffies", length.jiffies),
    };
    let kernel = kernel.as_ref().map(|release| format!(", Linux {release}")).unwrap_or_default();
    format!("{time} on CPU {cpu_list}; schedstat version {schedstat_version}{kernel}")
}

fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| text::wrap(0, &format!("Note: {note}"))).collect()
}

/// The columns that suit the clock at hand: seconds if there are any, else jiffies.
fn on_clock(columns: &Columns, has_seconds: bool) -> Vec<(&'static str, &'static str)> {
    let other = if has_seconds { "jiffies_between_attempts" } else { "seconds_between_attempts" };
    columns.iter().copied().filter(|(name, _)| *name != other).collect()
}

/// Rows of figures, each after its values for `keys`. Nothing if there are no rows.
fn table(keys: &[&str], columns: &Columns, rows: Vec<(Vec<String>, &Figures)>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let headings = keys.iter().chain(columns.iter().map(|(_, heading)| heading));
    let mut lines = vec![headings.map(ToString::to_string).collect()];
    for (mut cells, figures) in rows {
        cells.extend(columns.iter().map(|(name, _)| show(figures.get(name))));
        lines.push(cells);
    }
    text::table(2, &("l".repeat(keys.len()) + &"r".repeat(columns.len())), &lines) + "\n"
}

fn cpu_name(cpu: Option<u32>) -> String {
    cpu.map_or("all".into(), |cpu| cpu.to_string())
}

fn tables(parts: &[Part], has_seconds: bool) -> String {
    let mut cpus = Vec::new();
    let mut balancing = Vec::new();
    let mut singles = Vec::new();
    for part in parts {
        let cpu = cpu_name(part.cpu);
        cpus.push((vec![cpu.clone()], &part.figures));
        for level in &part.domains {
            for (idle, figures) in &level.balancing.0 {
                balancing.push((vec![cpu.clone(), level.domain.clone(), (*idle).into()], figures));
            }
            let span = level.span.clone().unwrap_or_else(|| "-".into());
            singles.push((vec![cpu.clone(), level.domain.clone(), span], &level.figures));
        }
    }
    table(&["CPU"], CPU, cpus)
        + &table(&["CPU", "domain", "while"], &on_clock(BALANCING, has_seconds), balancing)
        + &table(&["CPU", "domain", "span"], SINGLES, singles)
}

/// One figure a line, with all that it takes to find it with grep.
fn listing(parts: &[Part]) -> String {
    let mut rows = Vec::new();
    for part in parts {
        let mut list = |domain: &str, idle: &str, figures: &Figures| {
            rows.extend(figures.0.iter().map(|&(name, figure)| {
                vec![cpu_name(part.cpu), domain.into(), idle.into(), name.into(), show(figure)]
            }));
        };
        list("-", "-", &part.figures);
        for level in &part.domains {
            level.balancing.0.iter().for_each(|(idle, figures)| list(&level.domain, idle, figures));
            list(&level.domain, "-", &level.figures);
        }
    }
    rows.insert(0, ["CPU", "domain", "while", "field", "value"].map(Into::into).into());
    text::table(2, "llllr", &rows) + "\n"
}

pub fn report(report: &Report, is_raw: bool) -> String {
    let has_seconds = report.origin.length.seconds.is_some();
    let body = |parts| if is_raw { listing(parts) } else { tables(parts, has_seconds) };
    format!(
        "{}{}\nSummary\n{}CPUs and their domains\n{}\n",
        text::wrap(0, &describe(&report.origin)),
        notes(&report.notes),
        body(std::slice::from_ref(&report.summary)),
        body(&report.cpus).trim_end(),
    )
}

pub fn diff(diff: &Diff, is_raw: bool) -> String {
    let has_seconds = diff.first.length.seconds.and(diff.second.length.seconds).is_some();
    let mut rows = vec![
        ["CPU", "domain", "while", "figure", "first", "second", "change"].map(Into::into).into(),
    ];
    for Section { cpu, domain, idle, figures } in &diff.sections {
        let columns = match (domain, idle) {
            _ if is_raw => figures.0.iter().map(|&(name, _)| (name, name)).collect(),
            _ if cpu.is_some() => continue,
            (None, _) => CPU.into(),
            (Some(_), Some(_)) => on_clock(BALANCING, has_seconds),
            (Some(_), None) => SINGLES.into(),
        };
        for (name, heading) in columns {
            let Some((_, change)) = figures.0.iter().find(|(key, _)| *key == name) else {
                continue;
            };
            let Change { first, second, change_percent } = *change;
            rows.push(vec![
                cpu_name(*cpu),
                domain.as_deref().unwrap_or("-").into(),
                idle.unwrap_or("-").into(),
                heading.into(),
                show(first),
                show(second),
                change_percent.map_or("-".into(), |percent| format!("{percent:+.1}%")),
            ]);
        }
    }
    format!(
        "{}{}{}\n{}",
        text::wrap(0, &format!("First: {}", describe(&diff.first))),
        text::wrap(0, &format!("Second: {}", describe(&diff.second))),
        notes(&diff.notes),
        text::table(2, "llllrrr", &rows)
    )
}
