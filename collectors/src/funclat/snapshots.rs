//! The branches that led to a slow or failed call's return.

use stallscope_ebpf::funclat::Snapshot;

use crate::platform::{
    Batch, LastBranches, Problem, Services, Step,
    branches::{Entry, Standby},
    symbols::{Symbols, is_kernel_address},
};

pub struct Snapshots {
    /// The error is why the hardware isn't recording.
    standby: Result<Standby, Problem>,
    /// Whether the programs take them. Without hardware they get an error back, which costs little.
    pub are_taken: bool,
    /// Trails that may still be waiting for their names.
    unjudged: Vec<LastBranches>,
    refused: u64,
}

impl Snapshots {
    pub fn start(services: &Services) -> Self {
        let has_helper = services.capabilities.trials().helper("bpf_get_branch_snapshot");
        let are_taken = has_helper == Some(true);
        Self { standby: Standby::open(services), are_taken, unjudged: Vec::new(), refused: 0 }
    }

    pub fn last_branches(
        &mut self,
        starts: &[u64],
        snapshot: &Snapshot,
        symbols: &Symbols,
    ) -> Option<LastBranches> {
        let Ok(bytes) = usize::try_from(snapshot.bytes) else {
            self.refused += 1;
            return None;
        };
        // With no event open the helper still succeeds, with whatever was last recorded.
        let filled =
            bytemuck::bytes_of(&snapshot.branches).get(..bytes).filter(|_| self.standby.is_ok());
        let is_whole = |entry: &Entry| {
            entry.was_taken() && is_kernel_address(entry.from) && is_kernel_address(entry.to)
        };
        let entries: Vec<_> = Entry::all(filled.unwrap_or_default()).filter(is_whole).collect();
        let addresses: Vec<_> = entries.iter().flat_map(|entry| [entry.from, entry.to]).collect();
        let places = symbols.places(None, &addresses);
        let step = |(entry, [from, to]): (&Entry, &[_; 2])| Step {
            from: Clone::clone(from),
            to: Clone::clone(to),
            is_mispredicted: entry.is_mispredicted() == Some(true),
            cycles: entry.cycles(),
        };
        let steps = entries.iter().zip(places.as_chunks().0).map(step).collect();
        let last_branches = LastBranches { starts: symbols.places(None, starts), steps };
        self.unjudged.push(last_branches.clone());
        Some(last_branches)
    }

    /// Counts what was lost, and follows CPUs that have come online.
    pub fn write(&mut self, batch: &mut Batch) {
        let judged = self.unjudged.extract_if(.., |last_branches| last_branches.is_named());
        let stale = judged.filter(|last_branches| last_branches.lines().is_none()).count() as u64;
        batch.dropped(super::NAME, "snapshot_refused", std::mem::take(&mut self.refused));
        batch.dropped(super::NAME, "snapshot_stale", stale);
        if let Ok(Err(problem)) = self.standby.as_mut().map(Standby::refresh) {
            tracing::debug!("some CPU's branches aren't recorded: {problem}");
        }
    }

    pub fn limitation(&self) -> Option<Problem> {
        let Problem { cause, remedy } = self.standby.as_ref().err()?;
        Some(Problem::new(format!("calls come without their last branches, since {cause}"), remedy))
    }
}
