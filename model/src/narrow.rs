//! Narrows a period to the workloads that were asked about, and those that are to blame.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{FoundMount, Identity, Period, Selector, Traffic, Usage};

/// A culprit with less of a workload's holdup bears on no diagnosis.
const NOTABLE_SHARE: f64 = 0.05;

fn notable_culprits(usage: &Usage) -> impl Iterator<Item = &Identity> {
    let floor = |state| NOTABLE_SHARE * usage.held_up[state];
    let notable = usage.blame.iter().filter(move |blame| blame.held_up > floor(blame.state));
    notable.filter_map(|blame| blame.culprit.neighbour())
}

impl Period {
    /// How far a chain of blame is followed.
    pub const MAX_HOPS: usize = 5;

    /// The workloads that reports list.
    pub fn listed(&self) -> impl Iterator<Item = (&Identity, &Usage)> {
        self.workloads.iter().filter(|(name, _)| !self.context.contains(*name))
    }

    /// Lists only what a user asked about.
    pub fn select(&mut self, selector: &Selector) {
        let controls = self.controls.clone();
        self.list_only(|name| controls.is_selected(name, selector));
    }

    /// Drops the stacks of the context, and all of it that no chain of blame leads to.
    pub fn list_only_listed(&mut self) {
        let context = self.context.clone();
        self.list_only(|name| !context.contains(name));
    }

    /// The others keep their figures if a chain of blame leads to them, and their stacks only in
    /// `inner_episodes`, if they were called.
    pub fn list_only(&mut self, is_wanted: impl Fn(&Identity) -> bool) {
        self.context = self.workloads.keys().filter(|name| !is_wanted(name)).cloned().collect();
        self.stacks.retain(|waits| is_wanted(&waits.workload));
        self.roles.retain(|name, _| is_wanted(name));
        self.diagnosed.retain(|one| is_wanted(&one.workload));
        self.branches.retain(&is_wanted);
        self.events.retain(|event| is_wanted(&event.thread.workload));
        self.forget_unreached();
        let callers = self.workloads.keys().flat_map(|name| self.traffic_of(name));
        let called: FxHashSet<_> = callers.flat_map(Traffic::peers).cloned().collect();
        self.inner_episodes.retain(|name, _| is_wanted(name) || called.contains(name));
        for waits in [&mut self.open_waits, &mut self.freed] {
            waits.retain(|wait| {
                let name = &wait.thread.workload;
                is_wanted(name) || wait.is_stuck() && self.context.contains(name)
            });
        }
    }

    /// Of the context that no chain of blame leads to, only the running time is kept.
    pub fn forget_unreached(&mut self) {
        let mut reached: FxHashSet<_> = self.listed().map(|(name, _)| name.clone()).collect();
        // One more, since a rule looks at its culprit's figures too.
        for _ in 0..=Self::MAX_HOPS {
            let culprits: Vec<_> = self.culprits_of(&reached).cloned().collect();
            reached.extend(culprits);
        }
        for name in self.context.extract_if(|name| !reached.contains(name)) {
            let running = self.workloads.remove(&name).unwrap_or_default().running();
            self.episodes.remove(&name);
            self.call_episodes.remove(&name);
            self.inner_episodes.remove(&name);
            *self.neighbours.entry(name).or_default() += running;
        }
        self.traffic.retain(|name, _| self.workloads.contains_key(name));
        self.resources.retain(|name, _| self.workloads.contains_key(name));
    }

    /// Over the whole period, and in each episode.
    pub fn traffic_of<'a>(&'a self, name: &'a Identity) -> impl Iterator<Item = &'a Traffic> {
        let parts = self.call_episodes.get(name).into_iter().flatten().map(|part| &part.figures);
        parts.chain([self]).filter_map(move |period| period.traffic.get(name))
    }

    fn culprits_of<'a>(
        &'a self,
        victims: &'a FxHashSet<Identity>,
    ) -> impl Iterator<Item = &'a Identity> {
        let usages = victims.iter().flat_map(move |name| {
            let parts = self.episodes.get(name).into_iter().flatten().map(|part| &part.figures);
            parts.chain([self]).filter_map(move |period| period.workloads.get(name))
        });
        let waits = self.open_waits.iter().chain(&self.freed);
        let daemons = waits
            .filter(|wait| victims.contains(&wait.thread.workload))
            .filter_map(|wait| wait.daemon(self.workloads.keys()));
        let traffic = victims.iter().flat_map(|name| self.traffic_of(name));
        usages.flat_map(notable_culprits).chain(daemons).chain(traffic.flat_map(Traffic::peers))
    }

    /// The figures of one workload, and those of its culprits as far as they bear on it.
    pub fn around(&self, victim: &Identity) -> Self {
        let Self { span, coverage, cpu, .. } = *self;
        let mut part = Self { span, coverage, cpu, ..Self::default() };
        let Some((victim, usage)) = self.workloads.get_key_value(victim) else { return part };
        let usage = Usage { worst_intervals: Vec::new(), ..usage.clone() };
        for name in usage.blame.iter().filter_map(|blame| blame.culprit.neighbour()) {
            if let Some(theirs) = self.workloads.get(name) {
                let blame = theirs.blame.iter().filter(|b| b.culprit.neighbour() == Some(victim));
                let blame = blame.cloned().collect();
                let theirs = Usage { blame, worst_intervals: Vec::new(), ..*theirs };
                part.workloads.insert(name.clone(), theirs);
            }
            part.neighbours.extend(self.neighbours.get(name).map(|&time| (name.clone(), time)));
        }
        part.workloads.insert(victim.clone(), usage);
        // Its container may be replaced later, by one that has another cgroup.
        let quota = victim.cgroup().and_then(|cgroup| self.controls.quotas.get_key_value(cgroup));
        part.controls
            .quotas
            .extend(quota.map(|(cgroup, quota)| (Arc::clone(cgroup), quota.clone())));
        part.traffic.extend(self.traffic.get(victim).map(|own| (victim.clone(), own.clone())));
        part.resources.extend(self.resources.get(victim).map(|own| (victim.clone(), own.clone())));
        part
    }

    /// Like [`around`](Self::around), with the workload's stacks. They include its unfinished waits.
    pub fn inside(&self, victim: &Identity) -> Self {
        Self { stacks: self.stacks_of(|name| name == victim), ..self.around(victim) }
    }

    /// Drops what is known of workloads that have no figures, and are no culprits either.
    pub(crate) fn forget_bystanders(&mut self) {
        let blame = self.workloads.values().flat_map(|usage| &usage.blame);
        let culprits = blame.filter_map(|blame| blame.culprit.workload());
        let names: FxHashSet<_> = culprits.clone().collect();
        self.neighbours.retain(|name, _| names.contains(name));
        self.neighbours.shrink_to_fit();
        self.controls.retain(self.workloads.keys().chain(culprits).filter_map(Identity::cgroup));
        self.episodes.retain(|name, _| self.workloads.contains_key(name));
        self.call_episodes.retain(|name, _| self.workloads.contains_key(name));
        self.resources.retain(|name, _| self.workloads.contains_key(name));
        self.inner_episodes.retain(|name, _| self.workloads.contains_key(name));
        self.roles.retain(|name, _| self.workloads.contains_key(name));
        self.context.retain(|name| self.workloads.contains_key(name));
        for wait in self.open_waits.iter_mut().chain(&mut self.freed) {
            let found = wait.mount.as_ref().and_then(|slot| slot.get());
            if let Some(FoundMount { mount, daemon_cgroup: Some(_) }) = found
                && wait.daemon(self.workloads.keys()).is_none()
            {
                let anonymous = FoundMount { mount: mount.clone(), daemon_cgroup: None };
                wait.mount = Some(Arc::new(anonymous.into()));
            }
        }
    }
}
