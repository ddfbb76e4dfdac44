//! Finds the compiler for BPF code. Shared by the build scripts.

use std::env;
use std::path::PathBuf;

const OLDEST: u32 = 14;
const NEWEST: u32 = 40;

/// `$CLANG`, else `clang`, else the newest `clang-NN` on `PATH`. Ends the build if there is none.
pub fn find() -> PathBuf {
    println!("cargo::rerun-if-env-changed=CLANG");
    if let Some(chosen) = env::var_os("CLANG") {
        return chosen.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let numbered = (OLDEST..=NEWEST).rev().map(|version| format!("clang-{version}"));
    let found = std::iter::once("clang".to_owned())
        .chain(numbered)
        .find_map(|name| env::split_paths(&path).map(|dir| dir.join(&name)).find(|p| p.is_file()));
    found.unwrap_or_else(|| {
        eprintln!(
            "perfbee's BPF code needs clang {OLDEST} or later, and none is on PATH.\n\
             Install the package `clang` (apt, dnf and pacman all have it), or set CLANG to its path."
        );
        std::process::exit(1)
    })
}
