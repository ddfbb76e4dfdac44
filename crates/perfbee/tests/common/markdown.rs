//! The pages of the manual.

use std::fs;
use std::path::{Path, PathBuf};

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// The Markdown files under `folder`, at any depth.
pub fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(pages(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found.sort();
    found
}

/// A page's lines, each with the language of the fenced block that it is in, if any.
pub fn lines(page: &Path) -> Vec<(Option<String>, String)> {
    let mut fence = None;
    let mut lines = Vec::new();
    for line in fs::read_to_string(page).unwrap().lines() {
        match line.trim().strip_prefix("```") {
            Some(language) => fence = fence.is_none().then(|| language.to_owned()),
            None => lines.push((fence.clone(), line.to_owned())),
        }
    }
    lines
}
