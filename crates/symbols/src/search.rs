//! Finds the recorded build of a binary, and its debug information.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use perfdata::Features;

use crate::debuginfod::{Artifact, Debuginfod};
use crate::elf::Elf;
use crate::files::{c_string, path_in, path_of, u32_at};
use crate::identity::{BuildId, Identities, MappedFile, Proof, VDSO, has_stamp};
use crate::problems::{Problem, Problems};
use crate::stored::Stored;
use crate::{SearchOptions, running};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// What every image needs to find its files, and to say why it could not.
pub struct Search {
    pub options: SearchOptions,
    pub identities: Identities,
    pub problems: Problems,
    pub stored: Stored,
    /// The recording may have been made on this machine since it last started. perfbee names its boot.
    pub maybe_this_boot: bool,
    /// Sample times are on the clock that jitdump files use.
    pub monotonic_clock: bool,
    pub recording_end: Option<SystemTime>,
    /// The recording names this machine and the release of its running kernel.
    same_release: bool,
    maybe_this_host: bool,
    cache: Option<PathBuf>,
    debuginfod: Debuginfod,
}

/// A process, and where it mapped a file.
pub struct Mapper {
    pub pid: u32,
    pub start: u64,
    pub end: u64,
}

/// Why there is no file, in words that follow its name.
pub struct NotFound(pub Problem, pub String);

impl Search {
    pub fn new(options: SearchOptions, features: &Features) -> Self {
        let mut identities = Identities::default();
        features.build_ids.iter().for_each(|entry| identities.add_build_id(entry));
        let maybe_this_host = features.hostname.as_deref().is_none_or(running::is_host);
        Self {
            options,
            identities,
            problems: Problems::default(),
            stored: Stored::new(features),
            maybe_this_boot: maybe_this_host,
            monotonic_clock: features
                .clock
                .is_some_and(|clock| clock.clockid == libc::CLOCK_MONOTONIC as u32),
            recording_end: None,
            same_release: maybe_this_host
                && features.os_release.as_deref().is_some_and(running::is_release),
            maybe_this_host,
            cache: path_in("PERF_BUILDID_DIR").or_else(|| Some(path_in("HOME")?.join(".debug"))),
            debuginfod: Debuginfod::from_environment(),
        }
    }

    /// Where a path of the recorded machine is on this one.
    pub fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match &self.options.symfs {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.into(),
        }
    }

    /// Where an entry of the build-id cache may be.
    pub fn cached(&self, entry: &str) -> Vec<PathBuf> {
        let under_symfs = self.options.symfs.as_ref().map(|root| root.join(".debug"));
        under_symfs.iter().chain(&self.cache).map(|cache| cache.join(entry)).collect()
    }

    /// The file that those processes had mapped.
    pub fn binary(&mut self, file: &MappedFile, mappers: &[Mapper]) -> Result<Elf, NotFound> {
        let proof = self.identities.proof(file);
        let path = path_of(&file.path);
        let mut places = Vec::new();
        if path.is_absolute() {
            places.push(self.rooted(path));
            places.extend(
                self.options.symfs.iter().zip(path.file_name()).map(|(root, name)| root.join(name)),
            );
            if self.maybe_this_boot && self.options.symfs.is_none() {
                for Mapper { pid, start, end } in mappers.iter().rev() {
                    // The last two reach a file that has been deleted.
                    let process = PathBuf::from(format!("/proc/{pid}"));
                    places.push(process.join("root").join(path_of(&file.path[1..])));
                    places.extend([
                        process.join(format!("map_files/{start:x}-{end:x}")),
                        process.join("exe"),
                    ]);
                }
            }
        }

        let (found, mismatch) = match &proof {
            Proof::BuildId(id) => {
                let own_vdso =
                    (file.path == VDSO).then(running::vdso).flatten().filter(|elf| id.is_of(elf));
                let found = own_vdso.or_else(|| self.by_build_id(id, &places));
                (found, format!("recorded with build id {}", id.hex()))
            }
            Proof::Stamp(stamp) => {
                let copy = first(&self.cached(&stamp.cache_path()), |elf| {
                    elf.bytes.len() as u64 == stamp.len
                });
                (
                    copy.or_else(|| first(&places, |elf| has_stamp(&elf.path, stamp))),
                    "changed since".into(),
                )
            }
            Proof::OneOfSeveral(ids) => {
                let found = first(&places, |elf| {
                    file.has_inode_of(elf) && ids.iter().any(|id| id.is_of(elf))
                });
                (found, "the path named several files during the recording".into())
            }
            Proof::None if file.path == VDSO => {
                (self.is_running_kernel().then(running::vdso).flatten(), String::new())
            }
            Proof::Missed => {
                let found = first(&places, |_| self.options.symfs.is_some());
                (
                    found,
                    "replaced before the recorder could open it; --symfs / uses it anyway".into(),
                )
            }
            Proof::None => {
                let change =
                    if self.maybe_this_host { "changed since" } else { "from another machine" };
                (
                    self.unproven(file, &places),
                    format!("{change}, and recorded without a build id; --symfs / uses it anyway"),
                )
            }
        };
        found.ok_or_else(|| {
            let cause = match places.first().map(|place| Elf::open(place)) {
                Some(Ok(_)) => return NotFound(Problem::WrongBinary, mismatch),
                Some(Err(error)) if error.kind() != ErrorKind::NotFound => error.to_string(),
                _ => "not found".into(),
            };
            NotFound(
                Problem::MissingBinary,
                match proof {
                    Proof::BuildId(id) => format!("{cause}, build id {}", id.hex()),
                    _ => cause,
                },
            )
        })
    }

    /// Whether the recorded kernel is the build that runs here. perf's pipes and compressed files
    /// have no build ids.
    pub fn is_running_kernel(&self) -> bool {
        match self.identities.build_id(crate::kernel::NAME) {
            Some(recorded) => {
                running::kernel_build_id().is_some_and(|running| recorded.is(&running))
            }
            None => self.same_release,
        }
    }

    /// A file that nothing proves right or wrong.
    fn unproven(&mut self, file: &MappedFile, places: &[PathBuf]) -> Option<Elf> {
        if self.options.symfs.is_some() {
            return first(places, |_| true);
        }
        let written = |elf: &Elf| elf.path.metadata().and_then(|file| file.modified()).ok();
        let may_be = |elf: &Elf| {
            self.maybe_this_host && self.recording_end.is_none_or(|end| written(elf) <= Some(end))
        };
        let elf = first(places, |elf| file.has_inode_of(elf) && may_be(elf))
            .or_else(|| first(places.get(..1)?, may_be))?;
        if file.inode.is_some() && !file.has_inode_of(&elf) {
            self.problems.add(Problem::UnverifiedBinary, file.name());
        }
        Some(elf)
    }

    /// The file with this build id and its code: in one of `places`, or in the cache.
    pub fn by_build_id(&self, id: &BuildId, places: &[PathBuf]) -> Option<Elf> {
        let link = id.link();
        // The oldest caches link straight to the file.
        let cached =
            ["/elf", "/vdso", ""].map(|name| self.cached(&format!("{link}{name}"))).concat();
        first(&[places, &cached].concat(), |elf| id.is_of(elf) && elf.has_code())
    }

    /// A file on this machine with more about `binary` than it has itself, and for which `useful`
    /// holds. `path` is where the binary was when it ran.
    pub fn debug_file(
        &self,
        id: Option<&BuildId>,
        path: &Path,
        binary: Option<&Elf>,
        useful: fn(&Elf) -> bool,
    ) -> Option<Elf> {
        let in_debug_root = |path: &Path| {
            self.rooted(Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path)))
        };
        let link = binary.and_then(|elf| elf.contents_of(".gnu_debuglink")).unwrap_or_default();
        let name = c_string(&link, 0);
        let mut linked = Vec::new();
        if let Some(folder) = path.parent().filter(|_| !name.is_empty()) {
            let beside = folder.join(path_of(name));
            linked = vec![
                self.rooted(&beside),
                self.rooted(folder.join(".debug").join(path_of(name))),
                in_debug_root(&beside),
            ];
        }
        let Some(id) = id else {
            let checksum = u32_at(&link, (name.len() + 1).next_multiple_of(4));
            return first(&linked, |elf| useful(elf) && Some(crc32(&elf.bytes)) == checksum);
        };
        let by_id = Path::new(DEBUG_ROOT).join(id.link() + ".debug");
        let mut places = vec![self.rooted(&by_id), by_id];
        places.extend(
            ["debug", "elf"].iter().flat_map(|name| self.cached(&format!("{}/{name}", id.link()))),
        );
        places.extend(linked);
        places.extend([in_debug_root(path).with_added_extension("debug"), in_debug_root(path)]);
        places.push(self.rooted(path).with_added_extension("debug"));
        if let Some(root) = binary.and_then(|elf| container_root(&elf.path)) {
            places.extend(
                places
                    .clone()
                    .iter()
                    .filter_map(|place| Some(root.join(place.strip_prefix("/").ok()?))),
            );
        }
        first(&places, |elf| id.is_of(elf) && useful(elf))
    }

    pub fn download(&mut self, id: &BuildId, artifact: Artifact) -> Option<Elf> {
        self.debuginfod.get(id, artifact, &mut self.problems)
    }

    /// The file into which dwz moved what several debug files share.
    pub fn supplement(&mut self, debug: &Elf) -> Option<Elf> {
        let link = debug.contents_of(".gnu_debugaltlink")?;
        let name = c_string(&link, 0);
        let id = BuildId::recorded(link.get(name.len() + 1..)?)?;
        let real = debug.path.canonicalize().unwrap_or_default();
        let places = [self.rooted(path_of(name)), real.with_file_name("").join(path_of(name))];
        first(&places, |elf| id.is_of(elf))
            .or_else(|| self.debug_file(Some(&id), path_of(name), None, |_| true))
            .or_else(|| self.download(&id, Artifact::DebugInfo))
    }
}

pub fn first(places: &[PathBuf], right: impl Fn(&Elf) -> bool) -> Option<Elf> {
    places.iter().filter_map(|path| Elf::open(path).ok()).find(right)
}

/// `/proc/PID/root`, if the path reaches its file through that process.
fn container_root(path: &Path) -> Option<PathBuf> {
    path.starts_with("/proc").then(|| path.components().take(3).collect::<PathBuf>().join("root"))
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
