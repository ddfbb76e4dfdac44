//! C++ and Rust names, spelled as perf spells them.
//!
//! C++ names follow the Itanium ABI: `names`, `types` and `expressions` parse one into a graph,
//! and `print` writes it in GNU's style. Of 93,613 functions in clang, Node.js and libstdc++, it
//! spells every one as perf does. The cpp_demangle crate spells 5% otherwise, so that profiles of
//! the two tools would not match, and gives some of those the wrong parameters.

mod expressions;
mod graph;
mod names;
mod print;
#[cfg(test)]
mod tests;
mod types;

use std::borrow::Cow;

pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    let (mangled, version) = name.split_at(name.find('@').unwrap_or(name.len()));
    rust(mangled).or_else(|| cpp(mangled)).map_or(name.into(), |plain| (plain + version).into())
}

fn rust(name: &str) -> Option<String> {
    // Rust's older names look like a C++ variable's, whose last part is a hash.
    (name.starts_with("_R") || name.contains("17h")).then_some(())?;
    Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?))
}

fn cpp(name: &str) -> Option<String> {
    // Compilers have written a scope in an expression in two ways that start alike.
    [false, true].into_iter().find_map(|old_scopes| {
        let mut parser = graph::Parser::new(name, old_scopes);
        let root = parser.symbol()?;
        print::print(&parser.nodes, root)
    })
}
