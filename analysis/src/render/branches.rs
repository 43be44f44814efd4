//! The hottest and the most mispredicted branches, as a report or a pprof profile.

use std::{cmp::Reverse, io};

use rustc_hash::FxHashMap;
use serde::Serialize;
use stallscope_model::{BranchProfile, BranchWorkload, Counts, Edge, Period, Site};

use super::pprof::{self, Builder};
use crate::text;

/// The rows of each table, by default and at most.
pub const DEFAULT_TOP: u16 = 20;
pub const MAX_TOP: u16 = 1000;

/// A figure that the hardware didn't give is `None`.
#[derive(Serialize)]
struct Figures {
    branches: u64,
    mispredicted: Option<u64>,
    misprediction_rate: Option<f64>,
    mean_cycles: Option<f64>,
}

impl From<Counts> for Figures {
    fn from(counts: Counts) -> Self {
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        Self {
            branches: counts.branches,
            mispredicted: (counts.judged > 0).then_some(counts.mispredicted),
            misprediction_rate: ratio(counts.mispredicted, counts.judged),
            mean_cycles: ratio(counts.cycles, counts.timed),
        }
    }
}

impl Figures {
    const HEADINGS: [&str; 4] = ["branches", "mispredicted", "rate", "cycles"];

    fn cells(&self) -> Vec<String> {
        let cells = [
            Some(self.branches.to_string()),
            self.mispredicted.map(|count| count.to_string()),
            self.misprediction_rate.map(|rate| format!("{:.1}%", rate * 100.0)),
            self.mean_cycles.map(|cycles| format!("{cycles:.1}")),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
    }
}

#[derive(Serialize)]
struct Total {
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: BranchWorkload,
    samples: u64,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Branch {
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: BranchWorkload,
    from: String,
    to: String,
    #[serde(flatten)]
    figures: Figures,
}

/// Where samples without branch records were taken.
#[derive(Serialize)]
struct Place {
    workload: BranchWorkload,
    at: String,
    samples: u64,
}

#[derive(Serialize)]
pub struct Report {
    total: Total,
    /// Branches that are in the totals, and were too rare to be kept by name.
    folded_branches: u64,
    workloads: Vec<Total>,
    hottest: Vec<Branch>,
    most_mispredicted: Vec<Branch>,
    places: Vec<Place>,
}

impl Report {
    pub fn new(profile: &BranchProfile, top: u16) -> Self {
        let total = |workload, counts: Counts| Total {
            workload,
            samples: counts.samples,
            figures: counts.into(),
        };
        let mut all = Counts::default();
        profile.totals.values().for_each(|&counts| all += counts);
        let mut workloads: Vec<_> =
            profile.totals.iter().filter(|(name, _)| name.is_some()).collect();
        workloads.sort_by_key(|&(name, counts)| (Reverse(counts.samples), name));
        workloads.truncate(top.into());
        let ranked = |figure: fn(&Counts) -> u64| {
            let mut edges: Vec<_> = profile.edges.iter().filter(|(_, c)| figure(c) > 0).collect();
            edges.sort_by_key(|&(edge, counts)| (Reverse(figure(counts)), edge));
            edges.into_iter().take(top.into())
        };
        let branch = |(edge, &counts): (&Edge<BranchWorkload, Site>, &Counts)| {
            let workload = edge.workload.clone();
            let from = edge.from.to_string();
            Some(Branch {
                workload,
                from,
                to: edge.to.as_ref()?.to_string(),
                figures: counts.into(),
            })
        };
        let places = ranked(|counts| counts.samples).map(|(edge, counts)| Place {
            workload: edge.workload.clone(),
            at: edge.from.to_string(),
            samples: counts.samples,
        });
        let kept = profile.edges.values().map(|counts| counts.branches).sum();
        Self {
            total: total(None, all),
            folded_branches: all.branches.saturating_sub(kept),
            workloads: workloads.into_iter().map(|(name, &sum)| total(name.clone(), sum)).collect(),
            hottest: ranked(|counts| counts.branches).filter_map(branch).collect(),
            most_mispredicted: ranked(|counts| counts.mispredicted).filter_map(branch).collect(),
            places: places.collect(),
        }
    }

    pub fn text(&self) -> String {
        let Total { samples, figures, .. } = &self.total;
        let noun = if figures.branches == 1 { "branch" } else { "branches" };
        let mut page = format!(
            "{} with {} {noun}",
            text::count(*samples as usize, "sample"),
            figures.branches
        );
        if let Some((count, rate)) = figures.mispredicted.zip(figures.misprediction_rate) {
            page += &format!(", {count} mispredicted ({:.1}%)", rate * 100.0);
        }
        page += ".\n";
        if self.folded_branches > 0 {
            page += &format!(
                "{} of the branches were too rare to be kept by name.\n",
                self.folded_branches
            );
        }
        // With one workload, a column of its name would say nothing.
        let has_several = self.workloads.len() > 1;
        let mut table = |title: &str,
                         numbers: &[&str],
                         names: &[&str],
                         rows: Vec<(Vec<String>, &BranchWorkload)>| {
            if rows.is_empty() {
                return;
            }
            let last = has_several.then_some("workload");
            let headings = numbers.iter().chain(names).chain(&last).map(|&name| name.into());
            let rows = rows.into_iter().map(|(mut cells, workload)| {
                cells.extend(workload.as_deref().filter(|_| has_several).map(String::from));
                cells
            });
            let rows: Vec<_> = [headings.collect()].into_iter().chain(rows).collect();
            page += &format!(
                "\n{title}\n{}",
                text::table(2, &("r".repeat(numbers.len()) + "lll"), &rows)
            );
        };
        let workloads = self.workloads.iter().filter(|_| has_several).map(|total| {
            ([vec![total.samples.to_string()], total.figures.cells()].concat(), &total.workload)
        });
        table(
            "Workloads",
            &[&["samples"], &Figures::HEADINGS[..]].concat(),
            &[],
            workloads.collect(),
        );
        for (title, branches) in
            [("Hottest branches", &self.hottest), ("Most mispredicted", &self.most_mispredicted)]
        {
            let rows = branches.iter().map(|Branch { workload, from, to, figures }| {
                ([figures.cells(), vec![from.clone(), to.clone()]].concat(), workload)
            });
            table(title, &Figures::HEADINGS, &["from", "to"], rows.collect());
        }
        let places = self.places.iter().map(|Place { workload, at, samples }| {
            (vec![samples.to_string(), at.clone()], workload)
        });
        table("Where samples without branches were taken", &["samples"], &["at"], places.collect());
        page
    }
}

/// Each branch counts for the function that it leaves. Its two ends are labels.
pub fn pprof(period: &Period) -> io::Result<Vec<u8>> {
    const KINDS: [&str; 4] = ["samples", "cycles", "mispredicted", "branches"];
    let profile = &period.branches;
    let values = |counts: &Counts| {
        [counts.samples, counts.cycles, counts.mispredicted, counts.branches].map(|n| n as i64)
    };
    let ends = |edge: &Edge<BranchWorkload, Site>| {
        [Some(&edge.from), edge.to.as_ref()].map(|end| end.map(Site::to_string))
    };
    let edges: Vec<_> =
        profile.edges.iter().map(|(edge, counts)| (edge, ends(edge), counts)).collect();
    let mut rest: FxHashMap<_, _> =
        profile.totals.iter().map(|(workload, counts)| (workload, values(counts))).collect();

    let mut builder =
        Builder::new(&KINDS.map(|kind| (kind, "count")), period, period.coverage.branches);
    for (edge, [from, to], counts) in &edges {
        let ends = [("from", from.as_deref()), ("to", to.as_deref())];
        let ends = ends.into_iter().filter_map(|(key, text)| Some((key, text?)));
        let labels = edge.workload.iter().flat_map(pprof::labels).chain(ends);
        builder.add([(&*edge.from.function, edge.from.is_kernel)], labels, &values(counts));
        let left = rest.get_mut(&edge.workload).into_iter().flatten();
        left.zip(values(counts)).for_each(|(left, listed)| *left = (*left - listed).max(0));
    }
    for (workload, left) in rest.into_iter().filter(|(_, left)| *left != [0; 4]) {
        builder.add([("[other]", false)], workload.iter().flat_map(pprof::labels), &left);
    }
    builder.finish()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Synthetic: two workloads, of which one has a branch whose name was let go.
    fn profile() -> BranchProfile {
        let site = |name: &str| Site { function: name.into(), offset: Some(26), is_kernel: false };
        let counts = |branches, mispredicted| Counts {
            branches,
            judged: branches,
            mispredicted,
            ..Counts::default()
        };
        let mut profile = BranchProfile::default();
        for (name, from, kept, all) in [
            ("/a", "hot", counts(90, 1), counts(92, 1)),
            ("/b", "odd\x1b", counts(8, 4), counts(8, 4)),
        ] {
            let workload: BranchWorkload = Some(name.into());
            profile.add_total(&workload, Counts { samples: all.branches / 4, ..all });
            profile.edges.insert(Edge { workload, from: site(from), to: Some(site("g")) }, kept);
        }
        profile
    }

    #[test]
    fn the_report_ranks_by_count_and_by_misprediction() {
        let expected = r"25 samples with 100 branches, 5 mispredicted (5.0%).
2 of the branches were too rare to be kept by name.

Workloads
  samples  branches  mispredicted   rate  cycles  workload
       23        92             1   1.1%       -  /a
        2         8             4  50.0%       -  /b

Hottest branches
  branches  mispredicted   rate  cycles  from            to      workload
        90             1   1.1%       -  hot+0x1a        g+0x1a  /a
         8             4  50.0%       -  odd\u{1b}+0x1a  g+0x1a  /b

Most mispredicted
  branches  mispredicted   rate  cycles  from            to      workload
         8             4  50.0%       -  odd\u{1b}+0x1a  g+0x1a  /b
        90             1   1.1%       -  hot+0x1a        g+0x1a  /a
";
        assert_eq!(Report::new(&profile(), 2).text(), expected);
        assert_eq!(Report::new(&profile(), 1).hottest.len(), 1);
    }

    #[test]
    fn the_profile_adds_up_to_the_totals() {
        let zipped = pprof(&Period { branches: profile(), ..Period::default() }).unwrap();
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&zipped[..]).read_to_end(&mut bytes).unwrap();
        // A sample's field 2, with four packed values.
        for values in [[0, 0, 1, 90], [0, 0, 4, 8], [23, 0, 0, 2], [2, 0, 0, 0]] {
            assert!(bytes.windows(6).any(|field| field[..2] == [0x12, 4] && field[2..] == values));
        }
    }
}
