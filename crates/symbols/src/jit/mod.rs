//! Code that a process compiled while it ran.
//!
//! An offset in this image holds the index of a function above its low 32 bits, and the distance
//! from that function's start in them. So it keeps its meaning when the memory is reused.

mod formats;
mod functions;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use functions::{Found, Function, Functions};

use crate::files::{open_regular, path_of};
use crate::problems::Problem;
use crate::search::Search;
use crate::{SourceFrame, Symbol, running};

/// How often a live view looks for functions that are new.
const REREAD_AFTER: Duration = Duration::from_millis(250);
const REREAD_AFTER_MISS: Duration = Duration::from_millis(10);
const TAIL_LEN: u64 = 64;
const PYTHON_PREFIX: &str = "py::";
const LONGEST_CODE: u64 = 64 << 20;

#[derive(Default)]
pub struct JitImage {
    pid: u32,
    /// The name of the recorder's copies in the build-id cache.
    pub copies: Option<String>,
    /// The jitdump that the process mapped, as it saw the path.
    dump_path: Option<Vec<u8>>,
    map: Source,
    dump: Source,
    functions: Functions,
    read_at: Option<Instant>,
    said_missing: Option<String>,
    said_ambiguous: bool,
    named_any: bool,
    is_used: bool,
}

/// A file that grows. It moves to the cache when its process ends, so it is looked for each time.
#[derive(Default)]
struct Source {
    path: PathBuf,
    position: u64,
    /// The bytes before `position`, which change if the runtime writes its file anew.
    tail: Vec<u8>,
}

impl Source {
    fn read(&mut self, places: Vec<PathBuf>, read: impl FnOnce(&File, &mut u64) -> Option<()>) {
        let opened = places.into_iter().find_map(|path| Some((open_regular(&path).ok()?, path)));
        let Some((file, path)) = opened else { return };
        let tail = |position: u64| {
            let mut tail = vec![0; position.min(TAIL_LEN) as usize];
            file.read_exact_at(&mut tail, position.saturating_sub(TAIL_LEN))
                .map(|()| tail)
                .unwrap_or_default()
        };
        let mut position = if tail(self.position) == self.tail { self.position } else { 0 };
        read(&file, &mut position);
        *self = Self { path, position, tail: tail(position) };
    }
}

impl JitImage {
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    /// Drops the functions unless they were asked about since the last sweep.
    pub fn sweep(&mut self) {
        if !std::mem::take(&mut self.is_used) {
            (self.functions, self.map, self.dump, self.read_at) = Default::default();
        }
        (self.said_missing, self.said_ambiguous) = (None, false);
    }

    pub fn set_dump(&mut self, path: &[u8]) {
        (self.dump_path, self.read_at) = (Some(path.to_vec()), None);
    }

    /// Where a file may be that the process calls `inside`, and that others would call `outside`.
    fn places(
        &self,
        extension: &str,
        inside: impl Fn() -> Option<PathBuf>,
        outside: &Path,
        search: &Search,
    ) -> Vec<PathBuf> {
        let copies = self.copies.iter().filter(|name| !name.contains('/'));
        let mut places: Vec<_> =
            copies.flat_map(|name| search.cached(&format!("jit/{name}.{extension}"))).collect();
        places.extend(search.options.symfs.is_some().then(|| search.rooted(outside)));
        if search.maybe_this_boot
            && let Some(inside) = inside()
        {
            places.push(
                Path::new(&format!("/proc/{}/root", self.pid))
                    .join(inside.strip_prefix("/").unwrap_or(&inside)),
            );
        }
        // In another boot the pid was another process's. perf's files do not say which boot it was.
        if search.maybe_this_boot || !search.identities.by_perfbee {
            places.push(outside.into());
        }
        places
    }

    fn read_if_older(&mut self, age: Duration, search: &Search) {
        if self.read_at.is_some_and(|then| then.elapsed() < age) {
            return;
        }
        let map_path = |pid: u32| PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let inside = || running::inner_pid(self.pid).map(map_path);
        let places = self.places("map", inside, &map_path(self.pid), search);
        self.map
            .read(places, |file, position| formats::read_map(file, position, &mut self.functions));
        if let Some(path) = self.dump_path.as_deref().map(path_of) {
            let places = self.places("dump", || Some(path.into()), path, search);
            self.dump.read(places, |file, position| {
                formats::read_dump(file, position, search.monotonic_clock, &mut self.functions)
            });
        }
        self.read_at = Some(Instant::now());
    }

    fn find(&mut self, address: u64, time: u64, search: &Search) -> Option<Found> {
        self.is_used = true;
        [REREAD_AFTER, REREAD_AFTER_MISS].into_iter().find_map(|age| {
            self.read_if_older(age, search);
            self.functions.at_time(address, time)
        })
    }

    pub fn offset(
        &mut self,
        comm: &str,
        address: u64,
        time: u64,
        search: &mut Search,
    ) -> Option<u64> {
        let Some(found) = self.find(address, time, search) else {
            // A map that names nothing was left by an earlier process with the pid.
            if !self.named_any {
                self.say_missing(comm, search);
            }
            return None;
        };
        self.named_any = true;
        self.unsay_missing(search);
        if found.is_ambiguous && !std::mem::replace(&mut self.said_ambiguous, true) {
            search.problems.add(Problem::AmbiguousJitMap, format!("{comm} (pid {})", self.pid));
        }
        Some(u64::from(found.index) << 32 | u64::from(found.distance))
    }

    pub fn python_stub(&mut self, address: u64, time: u64, search: &Search) -> Option<u32> {
        let found = self.find(address, time, search)?;
        self.functions.get(found.index)?.name.starts_with(PYTHON_PREFIX).then_some(found.distance)
    }

    pub fn names_python(&mut self, search: &Search) -> bool {
        self.read_if_older(REREAD_AFTER, search);
        self.functions.get(0).is_some_and(|function| function.name.starts_with(PYTHON_PREFIX))
    }

    fn say_missing(&mut self, comm: &str, search: &mut Search) {
        // Threads have names of their own, so one that tells the runtime replaces one that does not.
        let flag = runtime_flag(comm);
        if self
            .said_missing
            .as_ref()
            .is_none_or(|said| flag.is_some() && said.ends_with(ANY_RUNTIME))
        {
            let subject = format!("{comm} (pid {}): {}", self.pid, flag.unwrap_or(ANY_RUNTIME));
            self.unsay_missing(search);
            search.problems.add(Problem::MissingJitMap, self.said_missing.insert(subject).clone());
        }
    }

    fn unsay_missing(&mut self, search: &mut Search) {
        if let Some(subject) = self.said_missing.take() {
            search.problems.remove(Problem::MissingJitMap, &subject);
        }
    }

    fn function(&self, offset: u64) -> Option<(&Function, u32)> {
        let function = self.functions.get((offset >> 32) as u32)?;
        Some((function, offset as u32)).filter(|(_, distance)| *distance < function.len)
    }

    pub fn symbol(&self, offset: u64) -> Option<Symbol> {
        let (function, distance) = self.function(offset)?;
        Some(Symbol {
            name: function.name.clone(),
            start: offset - u64::from(distance),
            len: function.len.into(),
        })
    }

    pub fn source(&self, offset: u64) -> Option<Vec<SourceFrame>> {
        let (function, distance) = self.function(offset)?;
        let line = function.lines[..function.lines.partition_point(|line| line.from <= distance)]
            .last()?;
        let (function, file) = (Some(function.name.clone()), Some(line.file.clone()));
        Some(vec![SourceFrame { function, file, line: Some(line.number), text: None }])
    }

    pub fn code(&self, offset: u64, len: u64) -> Option<(u64, Vec<u8>)> {
        let (function, distance) = self.function(offset)?;
        let mut code =
            vec![0; len.min((function.len - distance).into()).min(LONGEST_CODE) as usize];
        let file = open_regular(&self.dump.path).ok()?;
        file.read_exact_at(&mut code, function.code? + u64::from(distance)).ok()?;
        Some((function.address + u64::from(distance), code))
    }
}

const ANY_RUNTIME: &str = "make its runtime write /tmp/perf-PID.map or a jitdump";

/// How to make the runtime that has a thread of this name write a map.
fn runtime_flag(comm: &str) -> Option<&'static str> {
    const RUNTIMES: [(&[&str], &str); 7] = [
        (
            &["node", "MainThread"],
            "run node with --perf-basic-prof, or with --perf-prof for source lines",
        ),
        (
            &["java", "C1 Compiler", "C2 Compiler", "VM Thread"],
            "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer, or run jcmd PID Compiler.perfmap",
        ),
        (&["python"], "run Python 3.12 or later with -X perf"),
        (&["dotnet", ".NET"], "set DOTNET_PerfMapEnabled=1"),
        (&["beam", "erts_"], "run erl with +JPperf true"),
        (&["ruby"], "run ruby with --yjit-perf"),
        (&["julia"], "set ENABLE_JITPROFILING=1"),
    ];
    RUNTIMES
        .iter()
        .find(|(names, _)| names.iter().any(|name| comm.starts_with(name)))
        .map(|(_, flag)| *flag)
}
