//! Reads a crate's modules, and finds which module defines each name that they use.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, Meta, UseTree, Visibility};

/// The steps of a path. A module's are counted from the crate's root.
pub type Steps = Vec<String>;

/// One module's use of a name that another defines.
pub struct Import {
    pub from: Steps,
    pub to: Steps,
    pub name: String,
}

#[derive(Default)]
struct Module {
    /// What each `use` brings in, by its name here.
    aliases: BTreeMap<String, Steps>,
    /// Without those that are only passed on by `pub use`.
    used_paths: Vec<Steps>,
    /// Those in files of their own. Inline modules, which are mostly tests, aren't read.
    children: Vec<String>,
}

pub struct Crate(BTreeMap<Steps, Module>);

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        matches!(&attribute.meta, Meta::List(list)
            if list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}

impl Module {
    fn add_use(&mut self, mut path: Steps, tree: &UseTree, is_reexport: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|item| self.add_use(path.clone(), item, is_reexport));
            }
            UseTree::Glob(_) => return self.used_paths.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if !is_reexport {
            self.used_paths.push(path.clone());
        }
        if let Some(alias) = alias.or(path.last().cloned()) {
            self.aliases.insert(alias, path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        // One with a `path` is borrowed from another crate.
        let is_borrowed = item.attrs.iter().any(|attribute| attribute.path().is_ident("path"));
        if item.content.is_none() && !is_borrowed && !is_for_tests(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    /// `pub(super)` and the like use nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let steps: Steps = path.segments.iter().map(|step| step.ident.to_string()).collect();
        // A lone name in lower case is mostly a variable.
        if steps.len() > 1 || steps[0].starts_with(char::is_uppercase) {
            self.used_paths.push(steps);
        }
        visit::visit_path(self, path);
    }
}

impl Crate {
    pub fn read(root: &Path) -> Result<Self> {
        let mut modules = Self(BTreeMap::new());
        modules.read_module(Vec::new(), root, root.parent().context("a file has a folder")?)?;
        Ok(modules)
    }

    /// `folder` holds the module's children.
    fn read_module(&mut self, name: Steps, file: &Path, folder: &Path) -> Result<()> {
        let unreadable = || format!("can't read {}", file.display());
        let text = fs::read_to_string(file).with_context(unreadable)?;
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&text).with_context(unreadable)?);
        for child in &module.children {
            let own_folder = folder.join(child);
            let beside = own_folder.with_extension("rs");
            let file = if beside.exists() { beside } else { own_folder.join("mod.rs") };
            self.read_module(
                [&name[..], std::slice::from_ref(child)].concat(),
                &file,
                &own_folder,
            )?;
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// The module that defines what `path` means in `start`. `None` if it is another crate's.
    fn resolve(&self, start: &[String], path: &[String], is_first_step: bool) -> Option<Steps> {
        let Some((step, rest)) = path.split_first() else { return Some(start.to_vec()) };
        let module = &self.0[start];
        let next = match step.as_str() {
            "crate" => Vec::new(),
            "self" => start.to_vec(),
            "super" => start.split_last()?.1.to_vec(),
            _ if module.children.contains(step) => [start, std::slice::from_ref(step)].concat(),
            _ => {
                return match module.aliases.get(step) {
                    // As in `use anyhow::anyhow`.
                    Some(target) if target[0] == *step => None,
                    Some(target) => self.resolve(start, &[&target[..], rest].concat(), true),
                    None => (!is_first_step).then(|| start.to_vec()),
                };
            }
        };
        self.resolve(&next, rest, false)
    }

    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        for (from, module) in &self.0 {
            for path in &module.used_paths {
                if let Some(to) = self.resolve(from, path, true).filter(|to| to != from) {
                    imports.push(Import { from: from.clone(), to, name: path.join("::") });
                }
            }
        }
        imports
    }
}
