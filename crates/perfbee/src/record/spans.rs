//! `record --span`: from what the user typed to the places of probes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use capture::offcpu::{Place, Role, SpanKind, SpanPlan, SpanProbes};
use capture::target::binaries::{Binaries, Binary};
use symbols::probes::{Marker, ProbedBinary, suggest};

const FORMS: &str = "expected func:PATH:FUNCTION, usdt:PATH:START:END or syscall:NAME";
/// The libraries in which longjmps and exceptions land.
const RUNTIMES: [&str; 5] = [
    "libc.so.6",
    "libstdc++.so.6",
    "libc++abi.so.1",
    "ld-musl-x86_64.so.1",
    "ld-musl-aarch64.so.1",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Span {
    Function { path: PathBuf, name: String },
    Markers { path: PathBuf, start: String, end: String },
    SystemCall(syscalls::Sysno),
}

pub fn parse(text: &str) -> Result<Span, String> {
    let (kind, rest) = text.trim().split_once(':').ok_or(FORMS)?;
    // The name of a function may hold colons.
    let parts: Vec<_> =
        rest.splitn(if kind == "func" { 2 } else { 4 }, ':').map(str::trim).collect();
    Ok(match (kind, &parts[..]) {
        _ if parts.contains(&"") => return Err(FORMS.into()),
        ("func", &[path, name]) if !name.starts_with(':') => {
            Span::Function { path: path.into(), name: name.into() }
        }
        ("usdt", &[_, start, end]) if start == end => {
            return Err("START and END must differ".into());
        }
        ("usdt", &[path, start, end]) => {
            Span::Markers { path: path.into(), start: start.into(), end: end.into() }
        }
        ("syscall", &[name]) => Span::SystemCall(name.parse().map_err(|()| {
            let similar = suggest(name, syscalls::Sysno::iter().map(|it| it.name().to_owned()));
            format!("this machine has no system call `{name}`{similar}")
        })?),
        _ => return Err(FORMS.into()),
    })
}

pub fn plans(spans: &[Span], scope: &capture::target::Scope) -> Result<Vec<SpanPlan>> {
    let mut plans: Vec<SpanPlan> = Vec::new();
    let binaries = std::cell::LazyCell::new(|| Binaries::of(scope));
    for (index, span) in spans.iter().enumerate() {
        if spans[..index].contains(span) {
            continue;
        }
        let mut plan = match span {
            Span::SystemCall(call) => empty_plan(call.name(), SpanKind::SystemCall(call.id())),
            Span::Function { path, name } => {
                let plan = empty_plan(name, SpanKind::Function);
                with_probes(plan, path, &binaries, |plan, it| add_function(plan, it, name))?
            }
            Span::Markers { path, start, end } => {
                let plan = empty_plan(start, SpanKind::Markers);
                with_probes(plan, path, &binaries, |plan, it| add_markers(plan, it, start, end))?
            }
        };
        if plans.iter().any(|other| other.name == plan.name) {
            plan.name = format!("{} ({})", plan.name, plans.len() + 1);
        }
        plans.push(plan);
    }
    Ok(plans)
}

fn empty_plan(name: &str, kind: SpanKind) -> SpanPlan {
    SpanPlan { name: name.into(), kind, probes: Vec::new(), return_sites: Vec::new() }
}

struct Opened {
    file: Arc<File>,
    binary: ProbedBinary,
}

impl Opened {
    fn new(Binary { file, root, path }: Binary) -> std::io::Result<Self> {
        Ok(Self { binary: ProbedBinary::open(&file, &root, &path)?, file: file.into() })
    }

    fn add(&self, plan: &mut SpanPlan, role: Role, offsets: impl IntoIterator<Item = u64>) {
        let places = offsets.into_iter().map(|offset| Place { offset, semaphore: 0 }).collect();
        plan.probes.push(SpanProbes { file: self.file.clone(), role, places });
    }
}

/// Of several files under one path, it is enough that one has what is asked for.
fn with_probes(
    mut plan: SpanPlan,
    path: &Path,
    binaries: &Binaries,
    add: impl Fn(&mut SpanPlan, &Opened) -> Result<()>,
) -> Result<SpanPlan> {
    let context = || format!("--span: cannot use {}", path.display());
    let (mut refusal, mut paths) = (None, Vec::new());
    for binary in binaries.find(path).with_context(context)? {
        paths.push(binary.path.clone());
        let opened = Opened::new(binary).with_context(context)?;
        match add(&mut plan, &opened) {
            Ok(()) => opened.add(&mut plan, Role::Land, opened.binary.landings()),
            Err(error) => refusal = Some(error),
        }
    }
    if plan.probes.is_empty() {
        bail!("--span: {} {}", path.display(), refusal.unwrap_or_else(|| anyhow!("is gone")));
    }
    if plan.kind != SpanKind::GoFunction {
        let runtimes = RUNTIMES.iter().flat_map(|name| binaries.library(name));
        for runtime in runtimes.filter(|it| !paths.contains(&it.path)).flat_map(Opened::new) {
            runtime.add(&mut plan, Role::Land, runtime.binary.landings());
        }
    }
    Ok(plan)
}

fn add_function(plan: &mut SpanPlan, opened: &Opened, name: &str) -> Result<()> {
    let calls = opened.binary.calls(name)?;
    if calls.is_go {
        plan.kind = SpanKind::GoFunction;
    }
    opened.add(plan, Role::Begin, calls.entries);
    opened.add(plan, Role::End, calls.returns);
    opened.add(plan, Role::Loop, calls.loops);
    opened.add(plan, Role::TailCall, calls.tail_calls);
    opened.add(plan, Role::Land, calls.return_sites.iter().map(|site| site.0));
    plan.return_sites.extend(calls.return_sites.iter().map(|site| site.1));
    Ok(())
}

fn add_markers(plan: &mut SpanPlan, opened: &Opened, start: &str, end: &str) -> Result<()> {
    let (starts, ends) = (opened.binary.marker(start)?, opened.binary.marker(end)?);
    for (role, markers) in [(Role::Begin, starts), (Role::End, ends)] {
        let place = |Marker { offset, semaphore, .. }| Place { offset, semaphore };
        let places = markers.into_iter().map(place).collect();
        plan.probes.push(SpanProbes { file: opened.file.clone(), role, places });
    }
    Ok(())
}
