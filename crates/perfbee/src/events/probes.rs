//! From the name of a probe to its sites.

use std::cell::LazyCell;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use capture::event::{FileSites, Place, Probed, Sites, Spec};
use capture::sys::kprobe;
use capture::target::Scope;
use capture::target::binaries::{Binaries, Binary};
use symbols::probes::{Marker, ProbedBinary, Refusal, suggest};

const MOST_SITES: usize = 1000;
/// What compilers add to the name of a copy that callers reach in place of the function.
const CLONES: [&str; 4] = [".isra.", ".constprop.", ".llvm.", ".lto_priv."];
const EVERYWHERE: Scope = Scope::Machine { cpus: None, cgroups: Vec::new() };

/// Paths are looked up as `scope` sees them, or else as we do.
pub fn place_probes(specs: &mut [Spec], scope: Option<&Scope>) -> Result<()> {
    let binaries = LazyCell::new(|| Binaries::of(scope.unwrap_or(&EVERYWHERE)));
    for spec in specs {
        let Some(probe) = &mut spec.probe else { continue };
        let sites = match &probe.probed {
            Probed::Function { path, name } => in_files(&binaries, path, name, of_function),
            Probed::Marker { path, name } => in_files(&binaries, path, name, of_marker),
            Probed::KernelFunction(name) => in_kernel(name),
        };
        probe.sites = sites.with_context(|| format!("cannot use {}", spec.name))?.into();
    }
    Ok(())
}

pub fn markers_in(path: &Path) -> Result<Vec<Marker>> {
    let mut markers = Vec::new();
    for Binary { file, root, path } in Binaries::of(&EVERYWHERE).find(path)? {
        markers.extend(ProbedBinary::open(&file, &root, &path)?.markers());
    }
    Ok(markers)
}

/// Of several files under one path, it is enough that one has what is asked for.
fn in_files(
    binaries: &Binaries,
    typed: &Path,
    name: &str,
    find: fn(&ProbedBinary, File, &str) -> Result<FileSites, Refusal>,
) -> Result<Sites> {
    let (mut files, mut refusal) = (Vec::new(), anyhow!("is gone"));
    for Binary { file, root, path } in binaries.find(typed)? {
        match find(&ProbedBinary::open(&file, &root, &path)?, file, name) {
            Ok(sites) => files.push(sites),
            Err(error) => refusal = error.into(),
        }
    }
    ensure!(!files.is_empty(), "{} {refusal}", typed.display());
    let sites: usize = files.iter().map(|it| it.entries.len()).sum();
    ensure!(sites <= MOST_SITES, "it has {sites} sites, and at most {MOST_SITES} are probed");
    Ok(Sites::Files(files))
}

fn of_function(binary: &ProbedBinary, file: File, name: &str) -> Result<FileSites, Refusal> {
    let places = |all: Vec<u64>| all.into_iter().map(|offset| Place { offset, semaphore: 0 });
    let found = binary.entries(name)?;
    Ok(FileSites {
        file,
        entries: places(found.entries).collect(),
        loops: places(found.loops).collect(),
        calls_of_parts: places(found.calls_of_parts).collect(),
        exits: places(found.exits).collect(),
    })
}

fn of_marker(binary: &ProbedBinary, file: File, name: &str) -> Result<FileSites, Refusal> {
    let place = |Marker { offset, semaphore, .. }| Place { offset, semaphore };
    let mut entries: Vec<_> = binary.marker(name)?.into_iter().map(place).collect();
    // The linker may have folded two functions into one.
    entries.sort_by_key(|place| place.offset);
    entries.dedup_by_key(|place| place.offset);
    let [loops, calls_of_parts, exits] = Default::default();
    Ok(FileSites { file, entries, loops, calls_of_parts, exits })
}

fn in_kernel(name: &str) -> Result<Sites> {
    let answers = |function: &kprobe::Function| {
        function.name.strip_prefix(name).is_some_and(|rest| {
            let is_piece = rest.contains(".cold") || rest.contains(".part.");
            rest.is_empty() || !is_piece && CLONES.iter().any(|suffix| rest.starts_with(suffix))
        })
    };
    let (mut found, others): (Vec<_>, Vec<_>) = kprobe::functions()?.into_iter().partition(answers);
    if found.is_empty() {
        let similar = suggest(name, others.into_iter().map(|it| it.name));
        bail!("the kernel has no function `{name}`{similar}");
    }
    let listed = found.len();
    found.sort_by(|a, b| (a.address, &a.name).cmp(&(b.address, &b.name)));
    found.dedup();
    ensure!(
        found.len() == listed || found[0].address != 0,
        "several functions have that name, and the kernel hides their addresses; run as root, with \
         `sysctl kernel.kptr_restrict=1`"
    );
    Ok(Sites::Kernel(found))
}
