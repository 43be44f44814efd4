//! Finds the modules that import each other, directly or through others.

use std::collections::{BTreeMap, BTreeSet};

use super::modules::Import;

/// For each importing and imported module, the names that are imported.
type Graph = BTreeMap<[String; 2], BTreeSet<String>>;

/// A description of each cycle. A module counts with all that is inside it, so two folders can't
/// import each other through different files.
pub fn find(imports: &[Import]) -> Vec<String> {
    let mut graph = Graph::new();
    for Import { from, to, name } in imports {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        // A submodule is a part of its parent, and may use what that defines.
        if shared == from.len().min(to.len()) {
            continue;
        }
        let branch = |module: &[String]| {
            let steps = module.iter().take(shared + 1);
            steps.fold("crate".to_owned(), |path, step| format!("{path}::{step}"))
        };
        graph.entry([branch(from), branch(to)]).or_default().insert(name.clone());
    }
    // By the modules that they reach, which are the same for all of a cycle.
    let mut cycles = BTreeMap::<_, String>::new();
    for ([from, to], names) in &graph {
        let reached = reachable(&graph, to);
        if reached.contains(from.as_str()) {
            let names = names.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
            *cycles.entry(reached).or_default() += &format!("  {from} imports {to}: {names}\n");
        }
    }
    cycles.into_values().collect()
}

fn reachable<'a>(graph: &'a Graph, start: &'a str) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        if reached.insert(module) {
            pending
                .extend(graph.keys().filter(|[from, _]| from == module).map(|[_, to]| to.as_str()));
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::{super::modules::Crate, *};

    fn cycles(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        find(&Crate::read(&folder.path().join("lib.rs")).unwrap().imports())
    }

    #[test]
    fn a_cycle_is_found_through_reexports_folders_and_paths_in_code() {
        let mut files = vec![
            ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
            ("a.rs", "use crate::b::One; pub struct A;"),
            ("b/mod.rs", "mod one; mod two; pub use one::One;"),
            ("b/one.rs", "pub struct One;"),
            ("b/two.rs", "fn f() { crate::c::g() }"),
            ("c.rs", "pub fn g() {} #[cfg(test)] mod tests { use crate::A; }"),
        ];
        assert_eq!(cycles(&files), [""; 0]);

        files[5].1 = "use super::A; pub fn g() {}";
        let [cycle] = &cycles(&files)[..] else { panic!("not one cycle") };
        for edge in ["a imports crate::b", "b imports crate::c", "c imports crate::a"] {
            assert!(cycle.contains(edge), "{cycle}");
        }
    }
}
