//! Tells what can be probed, without probing it.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{
    Mechanism, Pattern,
    choice::{self, KernelSupport},
    probes::{find, untraceable},
    resolve::{Entry, Function},
};
use crate::platform::{Problem, Services, capability::Tracefs};

#[derive(Serialize)]
pub struct Listed {
    pub function: String,
    /// Its entry points, as `SYMBOL` or `MODULE:SYMBOL`.
    pub symbols: Vec<String>,
    /// The one that would be tried first. `None` if it can't be probed.
    pub mechanism: Option<Mechanism>,
    pub problem: Option<Problem>,
}

/// Without tracefs, functions that the kernel won't trace can't be told from the rest.
pub fn list(
    patterns: &[Pattern],
    wanted: Mechanism,
    services: &Services,
) -> Result<Vec<Listed>, Problem> {
    let (_, functions, refused) = find(patterns, services)?;
    let btf = services.capabilities.btf()?;
    let support = KernelSupport::of(&services.capabilities, &btf);
    let tracefs = Tracefs::open(&services.capabilities.environment);
    let known =
        tracefs.and_then(|tracefs| tracefs.read("available_filter_functions")).unwrap_or_default();
    let traceable: FxHashSet<_> = known.lines().filter_map(|line| line.split(' ').next()).collect();

    let describe = |Function { name, entries, .. }| {
        let symbol = |Entry { symbol, module, .. }: &Entry| {
            module.as_ref().map_or(symbol.clone(), |module| format!("{module}:{symbol}"))
        };
        let symbols = entries.iter().flatten().map(symbol).collect();
        let first = entries.and_then(|entries| {
            if !traceable.is_empty()
                && !entries.iter().all(|entry| traceable.contains(&*entry.symbol))
            {
                return Err(untraceable());
            }
            Ok(support.choose(wanted, &entries, choice::prototype(&btf, &entries))?[0])
        });
        Listed { function: name, symbols, mechanism: first.clone().ok(), problem: first.err() }
    };
    let absent = refused.into_iter().map(|refused| Listed {
        function: refused.name,
        symbols: Vec::new(),
        mechanism: None,
        problem: Some(refused.problem),
    });
    Ok(functions.into_iter().map(describe).chain(absent).collect())
}
