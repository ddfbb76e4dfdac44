//! usage: perfbee-cycles ROOT.rs...
//!
//! Fails if modules with the same parent use each other, directly or by way of others. A module
//! stands for all that is inside it, and a name belongs to the module that defines it.

mod module;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use module::{Module, Names};

/// More `use`s in a row than this lead in a circle, as `use log::log` does.
const MOST_IMPORTS: usize = 16;

fn main() -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for root in std::env::args().skip(1) {
        for line in uses_in_cycles(Path::new(&root))? {
            eprintln!("import cycle: {line}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// A line for each pair of modules that is part of a cycle.
fn uses_in_cycles(root: &Path) -> Result<Vec<String>> {
    let modules = module::read_crate(root)?;
    let mut uses = BTreeMap::<&[String], BTreeMap<Names, String>>::new();
    for (user, module) in &modules {
        for path in &module.paths {
            let Some(used) = home(&modules, user, path, MOST_IMPORTS) else { continue };
            let Some(level) = user.iter().zip(&used).position(|(a, b)| a != b) else { continue };
            let proof = || format!("{} has {}", module.file.display(), path.join("::"));
            let of_user = uses.entry(&user[..=level]).or_default();
            of_user.entry(used[..=level].to_vec()).or_insert_with(proof);
        }
    }
    let leads_to = |from: &[String], to: &[String]| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(at) = next.pop() {
            let used = uses.get(at).into_iter().flat_map(BTreeMap::keys).map(Vec::as_slice);
            next.extend(used.filter(|&used| seen.insert(used)));
        }
        seen.contains(to)
    };
    let pairs = uses.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    let in_cycles = pairs.filter(|(user, (used, _))| leads_to(used, user));
    Ok(in_cycles
        .map(|(user, (used, proof))| format!("{} -> {}: {proof}", user.join("::"), used.join("::")))
        .collect())
}

/// The module that defines what `path` names in the module `at`.
fn home(
    modules: &BTreeMap<Names, Module>,
    at: &[String],
    path: &[String],
    imports_left: usize,
) -> Option<Names> {
    let Some((first, rest)) = path.split_first() else { return Some(at.to_vec()) };
    let child = [at, std::slice::from_ref(first)].concat();
    match (first.as_str(), modules.get(at)?.imports.get(first)) {
        ("crate", _) => home(modules, &[], rest, imports_left),
        ("super", _) => home(modules, at.split_last()?.1, rest, imports_left),
        ("self", _) => home(modules, at, rest, imports_left),
        _ if modules.contains_key(&child) => home(modules, &child, rest, imports_left),
        (_, Some(import)) => {
            home(modules, at, &[import, rest].concat(), imports_left.checked_sub(1)?)
        }
        (_, None) => Some(at.to_vec()),
    }
}

#[cfg(test)]
mod tests {
    /// The pairs in cycles, for a crate whose `a` uses `b::inner`, and whose `b::inner` is `inner`.
    fn pairs(inner: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("b")).unwrap();
        for (name, text) in [
            ("lib.rs", "mod a; pub mod b; pub use a::{A as Renamed}; pub struct Root;"),
            ("a.rs", "use crate::b::{self}; pub struct A(b::inner::Inner);"),
            ("b/mod.rs", "pub mod inner; mod other; pub(crate) use other::Other;"),
            ("b/other.rs", "pub struct Other(super::inner::Inner);"),
            ("b/inner.rs", inner),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let lines = super::uses_in_cycles(&folder.path().join("lib.rs")).unwrap();
        lines.iter().map(|line| line.split(": ").next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_cycle_is_found_however_the_name_is_reached() {
        for inner in [
            "use crate::a::A;",
            "use crate::{Root, Renamed};",
            "use super::super::a::*;",
            "fn f() { println!(\"{}\", crate::a::A::new()) }",
        ] {
            assert_eq!(pairs(inner), ["a -> b", "b -> a"], "{inner}");
        }
        assert_eq!(pairs("use super::Other;"), ["b::inner -> b::other", "b::other -> b::inner"]);
    }

    #[test]
    fn comments_strings_and_tests_make_no_cycle() {
        let inner = "/// [`crate::a::A`]\nconst S: &str = \"crate::a\"; use crate::Root;
            #[cfg(test)] mod tests { use crate::a::A; }";
        assert_eq!(pairs(inner), [""; 0]);
    }
}
