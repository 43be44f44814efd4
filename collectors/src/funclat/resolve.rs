//! Finds the places in the running kernel that patterns name.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use rustc_hash::FxHashMap;

use super::{Pattern, patterns::danger};
use crate::platform::{
    Host, Problem,
    bpf::Site,
    symbols::{kallsyms, kallsyms::Symbol},
};

/// Other entries of the symbol table that look like modules, and hold no kernel function.
const NOT_MODULES: [&str; 3] = ["bpf", "__builtin__ftrace", "__builtin__kprobes"];

/// One entry point of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub symbol: String,
    pub module: Option<String>,
    /// 0 if addresses are hidden.
    pub address: u64,
}

#[derive(Debug)]
pub struct Function {
    /// Without the compiler's suffix, unless the user gave one.
    pub name: String,
    pub entries: Result<Vec<Entry>, Problem>,
    /// The user named it, rather than a glob or preset that it fits.
    pub is_named: bool,
}

/// Every function of the kernel and its modules, by its name without a suffix.
pub struct Symbols(FxHashMap<String, Vec<Entry>>);

fn stem(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}

impl Symbols {
    pub fn read(host: &Host, patterns: &[Pattern]) -> io::Result<Self> {
        let mut symbols = Self(FxHashMap::default());
        kallsyms::read(&host.procfs, |symbol| symbols.add(&symbol, patterns))?;
        Ok(symbols)
    }

    fn add(&mut self, symbol: &Symbol, patterns: &[Pattern]) {
        let Symbol { address, name, module } = *symbol;
        let fits = |pattern: &Pattern| pattern.matches(stem(name)) || pattern.matches(name);
        if patterns.iter().any(fits) && !module.is_some_and(|module| NOT_MODULES.contains(&module))
        {
            let entry = Entry { symbol: name.into(), module: module.map(Into::into), address };
            self.0.entry(stem(name).into()).or_default().push(entry);
        }
    }

    /// The functions that the patterns name, each once, and the patterns that name none.
    pub fn resolve<'a>(&self, patterns: &'a [Pattern]) -> (Vec<Function>, Vec<&'a Pattern>) {
        let mut functions = BTreeMap::new();
        let mut barren = Vec::new();
        // Names last, so that they replace what a glob found.
        for pattern in [false, true]
            .into_iter()
            .flat_map(|is_exact| patterns.iter().filter(move |p| p.is_exact() == is_exact))
        {
            let found: Vec<_> =
                self.0.iter().filter_map(|(name, all)| function(pattern, name, all)).collect();
            barren.extend(found.is_empty().then_some(pattern));
            for mut function in found {
                // Two patterns can each name one module's.
                if let (Some(Function { entries: Ok(earlier), .. }), Ok(entries)) =
                    (functions.remove(&function.name), &mut function.entries)
                {
                    entries.retain(|entry| !earlier.contains(entry));
                    entries.extend(earlier);
                }
                functions.insert(function.name.clone(), function);
            }
        }
        (functions.into_values().collect(), barren)
    }

    /// How to tell the kernel which entry is meant.
    pub fn site(&self, entry: &Entry) -> Result<Site, Problem> {
        let all = self.0.get(stem(&entry.symbol)).into_iter().flatten();
        let is_rival = |other: &&Entry| {
            other.symbol == entry.symbol && (entry.module.is_none() || other.module == entry.module)
        };
        match (all.filter(is_rival).count(), &entry.module) {
            (1, Some(module)) => Ok(Site::Name(format!("{module}:{}", entry.symbol))),
            (1, None) => Ok(Site::Name(entry.symbol.clone())),
            _ if entry.address != 0 => Ok(Site::Address(entry.address)),
            _ => Err(Problem::new(
                "several functions have this name, and their addresses are hidden",
                "Grant CAP_SYSLOG, and set kernel.kptr_restrict to 1 or less.",
            )),
        }
    }
}

fn function(pattern: &Pattern, stem: &str, all: &[Entry]) -> Option<Function> {
    let is_in_module = |entry: &&Entry| {
        pattern.module().is_none_or(|module| module == entry.module.as_deref().unwrap_or("vmlinux"))
    };
    let name = if pattern.is_exact() { pattern.name() } else { stem };
    let is_meant = |entry: &&Entry| {
        if name.contains('.') { entry.symbol == name } else { pattern.matches(stem) }
    };
    let mut entries: Vec<Entry> =
        all.iter().filter(is_in_module).filter(is_meant).cloned().collect();
    if entries.is_empty() {
        return None;
    }
    entries.retain(|entry| !entry.symbol.contains(".cold"));
    // A `.part` is the tail of the whole, which calls it. Both would count that call twice.
    if entries.iter().any(|entry| !entry.symbol.contains(".part")) {
        entries.retain(|entry| !entry.symbol.contains(".part"));
    }
    let entries = match danger(name) {
        Some(part) => Err(Problem::new(
            format!("it is part of {part}, where a probe can hang the machine"),
            "Probe one of its callers.",
        )),
        None if entries.is_empty() => Err(Problem::new(
            "only its cold part is there, which is jumped to and not called",
            "Probe the function that it belongs to, or one of its callers.",
        )),
        None => Ok(entries),
    };
    Some(Function { name: name.into(), entries, is_named: pattern.is_exact() })
}

/// Why a pattern names nothing. With `host`, it looks for the nearest names.
pub fn explain_absence(pattern: &Pattern, host: Option<&Host>) -> Problem {
    if !pattern.is_exact() {
        return Problem::new("no function fits it", "See `stallscope funclat --list '*'`.");
    }
    if let Some(module) = pattern.module() {
        return Problem::new(
            format!("{module} has no such function, or isn't loaded"),
            format!("`stallscope funclat --list '{module}:*'` shows what it has."),
        );
    }
    let wanted = pattern.name().to_lowercase();
    let mut near = BTreeSet::new();
    let mut consider = |Symbol { name, .. }: Symbol| {
        let name = stem(name);
        // The cheap tests first: there are some 100,000 names.
        let is_close = name.len().abs_diff(wanted.len()) <= 2
            && (name.get(..2) == wanted.get(..2)
                || name.bytes().rev().take(2).eq(wanted.bytes().rev().take(2)));
        if is_close || wanted.len() > 5 && name.contains(&wanted) {
            let distance = strsim::osa_distance(name, &wanted);
            if distance <= 3 || name.contains(&wanted) {
                near.insert((distance, name.to_owned()));
            }
        }
    };
    let _ = host.map(|host| kallsyms::read(&host.procfs, &mut consider));
    let near: Vec<_> = near.into_iter().take(3).map(|(_, name)| name).collect();
    let names = if near.is_empty() {
        String::new()
    } else {
        format!("The nearest names are {}. ", near.join(", "))
    };
    Problem::new(
        "the kernel has no such symbol: the name is wrong, its module isn't loaded, or the compiler inlined it into its callers",
        format!("{names}If it was inlined, probe one of its callers."),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sites(table: &[(u64, &str, Option<&str>)], pattern: &str) -> Vec<String> {
        let patterns: Vec<_> = pattern.split(' ').map(|text| text.parse().unwrap()).collect();
        let mut symbols = Symbols(FxHashMap::default());
        for &(address, name, module) in table {
            symbols.add(&Symbol { address, name, module }, &patterns);
        }
        let show = |function: Function| {
            let site = |entry| symbols.site(entry).map_or("hidden".into(), |site| site.to_string());
            let sites = function
                .entries
                .as_ref()
                .map(|entries| entries.iter().map(site).collect::<Vec<_>>().join(" "));
            format!("{}: {}", function.name, sites.unwrap_or("refused".into()))
        };
        symbols.resolve(&patterns).0.into_iter().map(show).collect()
    }

    #[test]
    fn every_clone_is_an_entry_point_but_a_cold_part_or_a_tail_of_one_is_not() {
        let names =
            ["a.isra.0", "a.constprop.1", "a.llvm.77", "a.part.0", "a.cold", "b.part.0", "c.cold"];
        let table = names.map(|name| (1, name, None));
        assert_eq!(
            sites(&table, "?"),
            ["a: a.isra.0 a.constprop.1 a.llvm.77", "b: b.part.0", "c: refused"]
        );
        assert_eq!(sites(&table, "a.part.0"), ["a.part.0: a.part.0"]);
    }

    #[test]
    fn a_name_that_stands_twice_is_probed_by_address_or_by_module() {
        let table =
            [(16, "a", None), (32, "a", None), (48, "a", Some("m")), (64, "a", Some("bpf"))];
        assert_eq!(sites(&table, "a"), ["a: 0x10 0x20 m:a"]);
        assert_eq!(sites(&table, "m:a"), ["a: m:a"]);
        assert_eq!(sites(&[(1, "a", Some("m")), (2, "a", Some("n"))], "m:a n:a"), ["a: n:a m:a"]);
        assert_eq!(sites(&[(0, "a", None), (0, "a", None)], "a"), ["a: hidden hidden"]);
    }
}
