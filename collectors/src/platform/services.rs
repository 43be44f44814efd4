//! What all collectors of one agent share.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use stallscope_model::Identity;

use crate::platform::{
    Batch, Costs, Host, Problem, State,
    bpf::Loader,
    capability::Capabilities,
    lock,
    metric::DROPPED,
    symbols::Symbols,
    watched::Watched,
    workload::{Cgroups, Directory, Namespaces, Resolver, Scope, Workload, hidden_threads},
};

pub struct Services {
    pub host: Host,
    pub scope: Scope,
    /// Workloads whose times and blame are measured too, though nothing private is taken from them.
    pub context: Option<Scope>,
    pub capabilities: Capabilities,
    /// Names pods and containers. Replace it, if at all, before a collector starts.
    pub directory: Arc<Directory>,
    /// Whether anyone reads timed events. If not, collectors don't pay for them.
    pub wants_events: bool,
    /// Whether any collector will ask for user symbols. The first to ask for symbols may not.
    pub wants_user_symbols: bool,
    pub costs: Costs,
    pub(crate) watched: Arc<Watched>,
    cgroups: Mutex<Option<Arc<Cgroups>>>,
    symbols: OnceLock<Arc<Symbols>>,
}

impl Services {
    /// The subcommand with which the agent's own binary must call [`crate::platform::symbols::serve`].
    pub const SYMBOL_HELPER: &str = "symbol-helper";

    pub fn new(host: Host, scope: Scope) -> Self {
        Self {
            capabilities: Capabilities::probe(&host),
            host,
            scope,
            context: None,
            directory: Directory::new(Namespaces::default()),
            wants_events: false,
            wants_user_symbols: false,
            costs: Costs::default(),
            watched: Arc::default(),
            cgroups: Mutex::default(),
            symbols: OnceLock::new(),
        }
    }

    pub(crate) fn loader(&self) -> Loader<'_> {
        Loader {
            capabilities: &self.capabilities,
            costs: &self.costs,
            scope_filter: self.scope.scope_filter(),
        }
    }

    /// The cgroups of the scope and of the context. `None` if only a process or a command is measured.
    pub(crate) fn measured_cgroups(&self) -> Option<Scope> {
        match (&self.scope, &self.context) {
            (Scope::Node, _) => Some(Scope::Node),
            (Scope::Cgroups(own), Some(context @ Scope::Cgroups(others))) => {
                let outside = own.iter().filter(|path| !context.contains_cgroup(path.as_str()));
                Some(Scope::Cgroups(others.iter().chain(outside).cloned().collect()))
            }
            (Scope::Cgroups(_), None) => Some(self.scope.clone()),
            (_, context) => context.clone(),
        }
    }

    /// What names the workloads that programs report.
    pub(crate) fn resolver(&self) -> Result<Resolver, State> {
        Ok(Resolver::new(self.cgroups()?, self.scope.clone(), &self.directory))
    }

    /// Why some of the scope can't be measured by any collector that uses BPF, if that is so.
    pub fn hidden_threads(&self) -> Option<Problem> {
        hidden_threads(&self.host, &self.scope)
    }

    /// Waits, for no longer than `limit`, until the stacks written so far have their names.
    pub fn wait_for_symbols(&self, limit: Duration) {
        self.symbols.get().iter().for_each(|symbols| symbols.settle(limit));
    }

    pub fn is_reading_kernel_symbols(&self) -> bool {
        self.symbols.get().is_some_and(|symbols| symbols.is_reading_kernel())
    }

    /// Counts what the services have lost since the last call.
    pub fn write_losses(&self, batch: &mut Batch) {
        for (reason, count) in lock(&self.cgroups).iter().flat_map(|cgroups| cgroups.take_losses())
        {
            batch.dropped(Cgroups::NAME, reason, count);
        }
        for (reason, count) in self.symbols.get().iter().flat_map(|symbols| symbols.take_dropped())
        {
            // Lost names lose no time, so they don't count against the batch.
            batch.node(&DROPPED, ["symbols".into(), reason.into()], count as f64);
        }
    }

    /// The ids of the processes that name stacks at present.
    pub fn symbol_helpers(&self) -> Vec<u32> {
        self.symbols.get().map(|symbols| symbols.helpers()).unwrap_or_default()
    }

    /// Every cgroup of the node that has held a thread, in scope or not.
    pub fn workloads(&self) -> Result<Vec<Arc<Workload>>, State> {
        Ok(self.cgroups()?.live())
    }

    /// The names of those in `scope` that aren't hidden. There are none where BPF can't be used.
    pub fn names(&self, scope: &Scope) -> Vec<Identity> {
        let all = self.workloads().unwrap_or_default();
        all.iter()
            .filter(|workload| scope.contains_cgroup(&workload.path))
            .filter_map(|workload| workload.name_unless_hidden())
            .collect()
    }

    /// The service that names stacks, which starts when it is first asked for.
    pub(crate) fn symbols(&self, user_symbols: bool) -> Arc<Symbols> {
        Arc::clone(self.symbols.get_or_init(|| {
            // This link still works after an upgrade has replaced the file.
            let helper =
                vec![Host::default().procfs.join("self/exe").into(), Self::SYMBOL_HELPER.into()];
            Symbols::start(
                &self.host,
                self.capabilities.privileges,
                user_symbols || self.wants_user_symbols,
                helper,
            )
        }))
    }

    /// The service that names cgroups, which starts when it is first asked for.
    pub(crate) fn cgroups(&self) -> Result<Arc<Cgroups>, State> {
        let mut slot = lock(&self.cgroups);
        Ok(Arc::clone(match &*slot {
            Some(cgroups) => cgroups,
            None => slot.insert(Cgroups::start(self.loader(), &self.directory, &self.host)?),
        }))
    }
}
