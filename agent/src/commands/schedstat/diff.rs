//! Two reports side by side. Figures are matched by name, so their versions may differ.

use serde::Serialize;

use super::{
    figures::{Figure, Figures, Named},
    report::{Level, Origin, Part, Report},
};

/// Lengths that differ by more than this share make counts unfit to compare.
const LENGTH_TOLERANCE: f64 = 0.05;

#[derive(Serialize)]
pub struct Diff {
    pub first: Origin,
    pub second: Origin,
    pub notes: Vec<String>,
    /// Those of the summary come first.
    pub sections: Vec<Section>,
}

#[derive(Serialize)]
pub struct Section {
    /// `None` for the sum of all.
    pub cpu: Option<u32>,
    pub domain: Option<String>,
    pub idle: Option<&'static str>,
    pub figures: Named<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub first: Figure,
    pub second: Figure,
    /// `None` if either is absent, or if it rose from 0.
    pub change_percent: Option<f64>,
}

impl Diff {
    pub fn of(first: &Report, second: &Report) -> Self {
        let mut sections = Vec::new();
        compare(&mut sections, &first.summary, &second.summary);
        for part in &first.cpus {
            if let Ok(at) = second.cpus.binary_search_by_key(&part.cpu, |part| part.cpu) {
                compare(&mut sections, part, &second.cpus[at]);
            }
        }
        Self {
            first: first.origin.clone(),
            second: second.origin.clone(),
            notes: notes(first, second),
            sections,
        }
    }
}

fn notes(first: &Report, second: &Report) -> Vec<String> {
    let a = &first.origin;
    let b = &second.origin;
    let jiffies = (a.length.jiffies as f64, b.length.jiffies as f64);
    let (length, other) = a.length.seconds.zip(b.length.seconds).unwrap_or(jiffies);
    let names = |report: &Report| -> Vec<String> {
        report.summary.domains.iter().map(|level| level.domain.clone()).collect()
    };
    let differences = [
        (
            (length - other).abs() > length * LENGTH_TOLERANCE,
            "The two differ in length. Counts and times are totals, so compare shares and times between attempts.",
        ),
        (a.cpu_list != b.cpu_list, "The two cover different CPUs. Choose the same with --cpus."),
        (
            names(first) != names(second),
            "The two have different domains. Only those of the same name are compared.",
        ),
    ];
    let own = [("First", first), ("Second", second)]
        .into_iter()
        .flat_map(|(side, report)| report.notes.iter().map(move |note| format!("{side}: {note}")));
    own.chain(differences.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into()))
        .collect()
}

fn compare(sections: &mut Vec<Section>, first: &Part, second: &Part) {
    let mut push = |domain: Option<&str>, idle, sides| {
        let domain = domain.map(Into::into);
        sections.push(Section { cpu: first.cpu, domain, idle, figures: changes(sides) });
    };
    push(None, None, [Some(&first.figures), Some(&second.figures)]);
    for name in union(first.domains.iter().chain(&second.domains).map(|level| &*level.domain)) {
        let levels: [Option<&Level>; 2] =
            [first, second].map(|part| part.domains.iter().find(|level| level.domain == name));
        let groups = levels.iter().flatten().take(1).flat_map(|level| &level.balancing.0);
        for (index, (idle, _)) in groups.enumerate() {
            push(Some(name), Some(*idle), levels.map(|level| Some(&level?.balancing.0[index].1)));
        }
        push(Some(name), None, levels.map(|level| Some(&level?.figures)));
    }
}

fn changes(sides: [Option<&Figures>; 2]) -> Named<Change> {
    let names = sides.iter().flatten().flat_map(|figures| &figures.0).map(|(name, _)| *name);
    let change = |name| {
        let [first, second] = sides.map(|side| side.map_or(Figure::Absent, |side| side.get(name)));
        let change_percent = match (first.number(), second.number()) {
            (Some(0.0), Some(0.0)) => Some(0.0),
            (Some(old), Some(new)) if old > 0.0 => Some((new - old) * 100.0 / old),
            _ => None,
        };
        (name, Change { first, second, change_percent })
    };
    Named(union(names).into_iter().map(change).collect())
}

/// Each name once, in the order in which they first come.
fn union<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}
