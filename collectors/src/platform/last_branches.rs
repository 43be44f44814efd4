//! The last branches that led to a function's return.

use stallscope_model::{Place, Site};

#[derive(Clone, Debug)]
pub struct Step {
    pub from: Place,
    pub to: Place,
    pub is_mispredicted: bool,
    pub cycles: Option<u16>,
}

/// A snapshot that may still be waiting for its names.
#[derive(Clone, Debug)]
pub struct LastBranches {
    /// Where the function begins. It may have other names than the user's.
    pub starts: Vec<Place>,
    /// Newest first, beginning with the probe's own.
    pub steps: Vec<Step>,
}

impl LastBranches {
    pub fn is_named(&self) -> bool {
        let ends = self.steps.iter().flat_map(|step| [&step.from, &step.to]);
        ends.chain(&self.starts).all(|place| place.get().is_some())
    }

    /// A line for each branch, from the function's return backwards. `None` if that isn't there: the
    /// hardware wasn't recording, or the probe's own branches have pushed it out.
    pub fn lines(&self) -> Option<Vec<String>> {
        let is_own = |site: &Site| {
            let mut starts = self.starts.iter().filter_map(|start| start.get());
            let stem = site.function.split('.').next();
            site.offset.is_some() && starts.any(|start| start.function.split('.').next() == stem)
        };
        let last = self.steps.iter().position(|step| step.from.get().is_some_and(is_own))?;
        let line = |step: &Step| {
            let verdict = if step.is_mispredicted { " mispredicted" } else { "" };
            let cycles = step.cycles.map(|cycles| format!(" {cycles} cycles")).unwrap_or_default();
            Some(format!("{} -> {}{verdict}{cycles}", step.from.get()?, step.to.get()?))
        };
        // The kernel can leave older entries at the end. Real ones join up, with straight code between.
        let joins = |pair: &[Step]| {
            let ends = pair[1].to.get().zip(pair[0].from.get());
            ends.is_some_and(|(to, from)| to.function == from.function && to.offset <= from.offset)
        };
        let length = 1 + self.steps[last..].windows(2).take_while(|pair| joins(pair)).count();
        self.steps[last..].iter().take(length).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};

    use super::*;

    fn synthetic(branches: &[(&str, &str)]) -> Option<Vec<String>> {
        let place = |name: &str| {
            Arc::new(OnceLock::from(Site {
                function: name.into(),
                offset: Some(16),
                is_kernel: true,
            }))
        };
        let step = |&(from, to): &(&str, &str)| Step {
            from: place(from),
            to: place(to),
            is_mispredicted: from == "g",
            cycles: None,
        };
        LastBranches { starts: vec![place("f")], steps: branches.iter().map(step).collect() }
            .lines()
    }

    #[test]
    fn the_probe_s_own_branches_and_a_tail_that_does_not_join_are_trimmed() {
        let branches = [
            ("bpf_prog", "snapshot"),
            ("trampoline", "bpf_prog"),
            ("f.isra.0", "trampoline"),
            ("g", "f.isra.0"),
            ("older", "entry"),
        ];
        let expected = ["f.isra.0+0x10 -> trampoline+0x10", "g+0x10 -> f.isra.0+0x10 mispredicted"];
        assert_eq!(synthetic(&branches).unwrap(), expected);
    }

    #[test]
    fn a_snapshot_without_the_function_is_stale() {
        assert_eq!(synthetic(&[("foo", "schedule"), ("schedule", "f")]), None);
    }
}
