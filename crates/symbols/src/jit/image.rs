//! The functions that one process compiled.
//!
//! An offset in this image holds the index of a function above its low 32 bits, and the distance
//! from that function's start in them. So it keeps its meaning when the memory is reused.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use perfdata::extension::{FilePosition, JitFiles, JitMapText};

use super::dump::read_dump;
use super::followed::FollowedMap;
use super::functions::{Found, JitFunction, JitFunctions};
use super::map::MapLines;
use super::missing::{ANY_RUNTIME, BAD_LINES, NOT_A_FILE, runtime_flag};
use crate::archive::Member;
use crate::files::{open_regular, path_of};
use crate::search::Search;
use crate::{SourceFrame, Symbol, running};

/// In an offset: the function is one that the recorder followed.
const FOLLOWED: u64 = 1 << 63;
/// A function that only a JVM's map has.
const JVM_INTERPRETER: &[u8] = b" Interpreter\n";
const PYTHON_PREFIX: &str = "py::";
const LONGEST_CODE: u64 = 64 << 20;

pub struct Hit {
    pub offset: u64,
    /// It was announced only after the time that was asked about.
    pub is_late: bool,
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub struct JitImage {
    pid: u32,
    files: Option<JitFiles>,
    followed: FollowedMap,
    /// The map lists what exists when it is asked for, so its times are not those of compiling.
    is_snapshot: bool,
    /// The jitdump that the process mapped, as it saw the path.
    dump_path: Option<Vec<u8>>,
    map: GrowingFile,
    map_lines: MapLines,
    dump: GrowingFile,
    /// Those of the files.
    functions: JitFunctions,
    read_at: Option<Instant>,
}

/// A file that grows. It moves to the cache when its process ends, so it is looked for each time.
#[derive(Default)]
struct GrowingFile {
    path: PathBuf,
    position: FilePosition,
}

impl GrowingFile {
    /// Goes back to the start if the runtime has written its file anew.
    fn open(&mut self, places: Vec<PathBuf>) -> Option<File> {
        let (file, path) =
            places.into_iter().find_map(|path| Some((open_regular(&path).ok()?, path)))?;
        self.path = path;
        if !self.position.is_in(&file) {
            self.position = FilePosition::default();
        }
        Some(file)
    }

    fn read(&mut self, file: &File, read: impl FnOnce(&mut u64) -> Option<()>) {
        read(&mut self.position.offset);
        self.position = FilePosition::in_file(file, self.position.offset).unwrap_or_default();
    }
}

impl JitImage {
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn has_files(&self) -> bool {
        self.files.is_some()
    }

    pub fn set_files(&mut self, files: &JitFiles) {
        (self.files, self.read_at) = (Some(files.clone()), None);
        self.followed = FollowedMap::starting_at(self.after_stale());
        self.map.position = self.after_stale();
    }

    fn after_stale(&self) -> FilePosition {
        self.files.as_ref().and_then(|files| files.stale.clone()).unwrap_or_default()
    }

    pub fn add_text(&mut self, text: &JitMapText) {
        self.is_snapshot |=
            text.text.windows(JVM_INTERPRETER.len()).any(|it| it == JVM_INTERPRETER);
        self.followed.add(text);
        if self.followed.has_gaps() {
            self.read_at = None;
        }
    }

    /// Drops what can be read again.
    pub fn forget_files(&mut self) {
        (self.functions, self.map_lines, self.dump, self.read_at) = Default::default();
        self.map.position = self.after_stale();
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
        let copies = self.files.iter().map(|files| &files.name).filter(|name| !name.contains('/'));
        let archived =
            search.archive.as_ref().and_then(|it| it.path_of(&self.member_name(extension)));
        let mut places = Vec::from_iter(archived);
        places.extend(copies.flat_map(|name| search.cached(&format!("jit/{name}.{extension}"))));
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
        let is_contained =
            self.files.as_ref().and_then(|it| it.inner_pid).is_some_and(|it| it != self.pid);
        if (search.maybe_this_boot || !search.identities.by_perfbee)
            && !(is_contained && extension == "map")
        {
            places.push(outside.into());
        }
        places
    }

    fn member_name(&self, extension: &str) -> String {
        let name = self.files.as_ref().map(|files| &files.name).filter(|name| !name.contains('/'));
        format!("jit/{}.{extension}", name.cloned().unwrap_or_else(|| self.pid.to_string()))
    }

    /// The files that were read, for an archive.
    pub fn members(&self) -> Vec<Member> {
        let member =
            |(extension, path): (_, &Path)| Member::of_file(self.member_name(extension), path);
        [("map", &*self.map.path), ("dump", &self.dump.path)]
            .into_iter()
            .filter_map(member)
            .collect()
    }

    fn map_places(&self, search: &Search) -> Vec<PathBuf> {
        let path = |pid: u32| PathBuf::from(format!("/tmp/perf-{pid}.map"));
        self.places("map", || running::inner_pid(self.pid).map(path), &path(self.pid), search)
    }

    pub fn is_fresh(&self, age: Duration) -> bool {
        self.read_at.is_some_and(|then| then.elapsed() < age)
    }

    pub fn read_files(&mut self, search: &Search) {
        if let Some(file) = self.map.open(self.map_places(search)) {
            if self.map.position.offset == 0 {
                self.map_lines = MapLines::default();
            }
            self.map.read(&file, |at| {
                self.map_lines.read(&file, at, u64::MAX, None, &mut self.functions)
            });
            self.followed.fill_gaps(&file);
        }
        if let Some(path) = self.dump_path.as_deref().map(path_of)
            && let Some(file) =
                self.dump.open(self.places("dump", || Some(path.into()), path, search))
        {
            self.dump.read(&file, |at| {
                read_dump(&file, at, search.monotonic_clock, &mut self.functions)
            });
        }
        self.read_at = Some(Instant::now());
    }

    /// A jitdump knows best. Then comes the map as it was followed, and then as it is now: the
    /// recording may tell of a function only long after its samples.
    pub fn find(&self, address: u64, time: u64) -> Option<Hit> {
        let hit = |found: &Found, table: u64, is_late| Hit {
            offset: table | u64::from(found.index) << 32 | u64::from(found.distance),
            is_late,
            is_ambiguous: found.is_ambiguous,
        };
        let followed = &self.followed.functions;
        let in_time = followed.at_time(address, time).map(|found| hit(&found, FOLLOWED, false));
        let timed =
            in_time.or_else(|| Some(hit(&followed.first_after(address, time)?, FOLLOWED, true)));
        let Some(found) = self.functions.at_time(address, time) else { return timed };
        let function = self.functions.get(found.index)?;
        let is_followed = self.files.as_ref().is_some_and(|files| files.inner_pid.is_some());
        let Some(timed) = timed.filter(|_| function.time.is_none()) else {
            return Some(hit(&found, 0, is_followed && function.code.is_none()));
        };
        let differs = self.function(timed.offset)?.0.name != function.name;
        Some(match (self.is_snapshot, self.followed.is_buffered) {
            (true, _) => Hit { is_ambiguous: differs, ..hit(&found, 0, timed.is_late) },
            (_, true) => Hit { is_ambiguous: differs || found.is_ambiguous, ..timed },
            _ => timed,
        })
    }

    pub fn python_stub(&self, offset: u64) -> Option<u32> {
        let (function, distance) = self.function(offset)?;
        function.name.starts_with(PYTHON_PREFIX).then_some(distance)
    }

    pub fn names_python(&self) -> bool {
        [0, FOLLOWED].into_iter().any(|first| self.python_stub(first).is_some())
    }

    /// What to do if the code of its thread `comm` has no names.
    pub fn advice(&self, comm: &str, search: &Search) -> &'static str {
        let is_unreadable = |path: &PathBuf| path.exists() && open_regular(path).is_err();
        if self.map_lines.has_bad_line || self.followed.lines.has_bad_line {
            BAD_LINES
        } else if self.map_places(search).iter().any(is_unreadable) {
            NOT_A_FILE
        } else {
            runtime_flag(comm).unwrap_or(ANY_RUNTIME)
        }
    }

    fn function(&self, offset: u64) -> Option<(&JitFunction, u32)> {
        let functions =
            if offset & FOLLOWED == 0 { &self.functions } else { &self.followed.functions };
        let function = functions.get(((offset & !FOLLOWED) >> 32) as u32)?;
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
