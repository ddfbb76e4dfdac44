//! Finds the recorded build of a binary, and its debug information.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use binary::{
    BuildId, DebugPlaces, Identities, MappedFile, Outline, Proof, Source, VDSO, Version, cache,
};
use perfdata::Features;
use perfdata::extension::FileStamp;

use crate::archive::{self, Archive};
use crate::debuginfod::{Artifact, Debuginfod};
use crate::elf::Elf;
use crate::files::path_of;
use crate::problems::{Problem, Problems};
use crate::simpleperf::StoredSymbols;
use crate::{SearchOptions, running};

pub const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// What every image needs to find its files, and to say why it could not.
pub struct Search {
    pub options: SearchOptions,
    pub identities: Identities,
    pub problems: Problems,
    pub stored: StoredSymbols,
    /// What the recording came in. It is asked first.
    pub archive: Option<Archive>,
    /// The recording may have been made on this machine since it last started. perfbee names its boot.
    pub maybe_this_boot: bool,
    /// Sample times are on the clock that jitdump files use.
    pub monotonic_clock: bool,
    pub recording_end: Option<SystemTime>,
    /// The recording names this machine and the release of its running kernel.
    same_release: bool,
    maybe_this_host: bool,
    cache: Option<PathBuf>,
    /// One download at a time, so that a dead server is waited for once.
    debuginfod: Mutex<Debuginfod>,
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
            stored: StoredSymbols::new(features),
            archive: None,
            maybe_this_boot: maybe_this_host,
            monotonic_clock: features
                .clock
                .is_some_and(|clock| clock.clockid == libc::CLOCK_MONOTONIC as u32),
            recording_end: None,
            same_release: maybe_this_host
                && features.os_release.as_deref().is_some_and(running::is_release),
            maybe_this_host,
            cache: cache::default_folder(),
            debuginfod: Debuginfod::from_environment().into(),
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

    pub fn archived(&self, name: &str) -> Option<Elf> {
        self.archive.as_ref()?.elf(name)
    }

    /// Opens a path that may lead beside a member of the archive.
    pub fn open(&self, path: &Path) -> Option<Elf> {
        let archived = self.archive.as_ref().and_then(|archive| archive.elf_at(path));
        archived.or_else(|| Elf::open(path).ok())
    }

    /// The file that those processes had mapped.
    pub fn binary(&self, file: &MappedFile, mappers: &[Mapper]) -> Result<Elf, NotFound> {
        if let Some(elf) = self.archived(&archive::name_for(file, cache::BINARY)) {
            return Ok(elf);
        }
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
            Proof::Stamp { stamp, has_rival } => {
                let mismatch = match proof.build_id() {
                    Some(id) => format!("recorded with other code, and build id {}", id.hex()),
                    None => "changed since".into(),
                };
                (self.by_stamp(stamp, *has_rival, &places), mismatch)
            }
            Proof::OneOfSeveral(ids) => {
                let found = first(&places, |elf| {
                    file.has_inode_of(&elf.path) && ids.iter().any(|id| id.is_of(elf))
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
                match proof.build_id() {
                    Some(id) => format!("{cause}, build id {}", id.hex()),
                    None => cause,
                },
            )
        })
    }

    /// Whether the recorded kernel is the build that runs here. perf's pipes and compressed files
    /// have no build ids.
    pub fn is_running_kernel(&self) -> bool {
        match self.identities.build_id(KERNEL) {
            Some(recorded) => {
                running::kernel_build_id().is_some_and(|running| recorded.is(&running))
            }
            None => self.same_release,
        }
    }

    /// A file that nothing proves right or wrong.
    fn unproven(&self, file: &MappedFile, places: &[PathBuf]) -> Option<Elf> {
        if self.options.symfs.is_some() {
            return first(places, |_| true);
        }
        let written = |elf: &Elf| elf.path.metadata().and_then(|file| file.modified()).ok();
        let may_be = |elf: &Elf| {
            self.maybe_this_host && self.recording_end.is_none_or(|end| written(elf) <= Some(end))
        };
        let elf = first(places, |elf| file.has_inode_of(&elf.path) && may_be(elf))
            .or_else(|| first(places.get(..1)?, may_be))?;
        if file.inode.is_some() && !file.has_inode_of(&elf.path) {
            self.problems.add(Problem::UnverifiedBinary.of_binary(&file.name()));
        }
        Some(elf)
    }

    /// The file with this build id and its code: in one of `places`, or in the cache.
    pub fn by_build_id(&self, id: &BuildId, places: &[PathBuf]) -> Option<Elf> {
        first(&[places, &self.cached_by_id(id)].concat(), |elf| id.is_of(elf) && elf.has_code())
    }

    fn cached_by_id(&self, id: &BuildId) -> Vec<PathBuf> {
        cache::by_build_id(id).map(|entry| self.cached(&entry)).concat()
    }

    fn by_stamp(&self, stamp: &FileStamp, has_rival: bool, places: &[PathBuf]) -> Option<Elf> {
        let (id, recorded) = (BuildId::recorded(&stamp.build_id), Version::recorded(stamp));
        let with_version = |right: &dyn Fn(&Path, Version) -> bool| {
            first(places, |elf| {
                elf.path.metadata().is_ok_and(|file| right(&elf.path, Version::of(&file)))
                    && id.as_ref().is_none_or(|id| id.is_of(elf))
            })
        };
        let untouched = || with_version(&|_, version| version == recorded);
        let lookalike = || with_version(&|_, version| version.looks_like(recorded));
        if stamp.changed_ns == 0 && stamp.content.is_none() && id.is_none() {
            let copies = self.cached(&cache::stamped(stamp));
            return first(&copies, |elf| elf.bytes.len() as u64 == stamp.len).or_else(lookalike);
        }
        if stamp.content.is_some() {
            let copy = stamp.copy.map(|digest| cache::copies(digest) + "/" + cache::BINARY);
            let copies = copy.map(|copy| self.cached(&copy)).unwrap_or_default();
            let is_right = |elf: &Elf| elf.has_code() && matches_stamp(elf, stamp);
            // Debug files that were copied are found beside the copy.
            let has_debug_files = |copy: &PathBuf| {
                let names = [cache::DEBUG_FILE, cache::DWZ_FILE, cache::PACKAGE];
                names.iter().any(|name| copy.with_file_name(name).exists())
            };
            let by_id = id.as_ref().map(|id| self.cached_by_id(id)).unwrap_or_default();
            return (copies
                .iter()
                .any(has_debug_files)
                .then(|| first(&copies, is_right))
                .flatten())
            .or_else(untouched)
            .or_else(|| first(&[&copies, places, &by_id].concat(), is_right));
        }
        // Its content is not read for a live view, or by a recorder that is killed.
        let still_mapped = |path: &Path, version: Version| {
            let is_mapping =
                path.starts_with("/proc") && path.iter().nth(3) != Some("root".as_ref());
            is_mapping && version.inode == recorded.inode && version.looks_like(recorded)
        };
        (!stamp.overwritten).then_some(())?;
        untouched().or_else(|| with_version(&still_mapped)).or_else(|| match &id {
            _ if has_rival => None,
            Some(id) => self.by_build_id(id, places),
            None => lookalike(),
        })
    }

    /// Whether a file that was found by build id alone, with or without code, may be the mapped one.
    pub fn may_stand_for(&self, elf: &Elf, file: &MappedFile) -> bool {
        match self.identities.proof(file) {
            Proof::Stamp { stamp, .. } if stamp.content.is_some() => matches_stamp(elf, &stamp),
            Proof::Stamp { stamp, has_rival } => !stamp.overwritten && !has_rival,
            _ => true,
        }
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
        let link = binary.and_then(|elf| outline(elf)?.debug_link);
        let places = DebugPlaces::new(path, id, link.as_ref().map(|link| link.0.as_path()));
        let container = binary.and_then(|elf| container_root(&elf.path));
        let in_roots = |paths: &[PathBuf]| -> Vec<PathBuf> {
            let inside =
                |path: &PathBuf| Some(container.as_ref()?.join(path.strip_prefix("/").ok()?));
            paths
                .iter()
                .flat_map(|path| inside(path).into_iter().chain([self.rooted(path)]))
                .collect()
        };
        let fits = |elf: &Elf| {
            useful(elf)
                && id.is_none_or(|id| id.is_of(elf))
                && binary.is_none_or(|binary| describes(elf, binary))
        };
        let copy = binary.and_then(|elf| cache::beside_copy(&elf.path, cache::DEBUG_FILE));
        if let Some(archive) = &self.archive {
            let beside = copy.as_ref().and_then(|copy| archive.elf_at(copy));
            let by_id = || archive.elf(&format!("{}/{}", id?.link(), cache::DEBUG_FILE));
            if let Some(elf) = beside.filter(useful).or_else(|| by_id().filter(fits)) {
                return Some(elf);
            }
        }
        let linked = [copy.as_slice(), &in_roots(&places.by_link)].concat();
        // The binary itself may have been stripped only where it ran.
        let flat = self.options.symfs.iter().zip(path.file_name()).map(|(root, it)| root.join(it));
        let originals: Vec<_> = flat.chain([self.rooted(path)]).collect();
        let original = || first(&originals, |elf| binary.is_some() && elf.has_code() && fits(elf));

        if let Some((_, checksum)) = link
            && let Some(elf) = first(&linked, |elf| fits(elf) && crc32(&elf.bytes) == checksum)
        {
            return Some(elf);
        }
        let Some(id) = id else { return original() };
        let cached = [cache::DEBUG_FILE, cache::BINARY];
        let cached = cached.map(|name| self.cached(&format!("{}/{name}", id.link()))).concat();
        let (copy, by_id) = (copy.filter(|_| link.is_none()), places.by_id.as_slice());
        let by_id = [copy.as_slice(), &in_roots(by_id), by_id, &cached].concat();
        if let Some(elf) = first(&by_id, fits).or_else(original) {
            return Some(elf);
        }
        let Some(elf) = first(&linked, fits) else {
            return first(&in_roots(&places.by_name), fits);
        };
        // It was compressed after it was linked, or is of another build with the same id.
        self.problems.add(Problem::UnverifiedDebugFile.of_binary(&path.display().to_string()));
        Some(elf)
    }

    pub fn download(&self, id: &BuildId, artifact: Artifact) -> Option<Elf> {
        self.debuginfod.lock().ok()?.get(id, artifact, &self.problems)
    }

    /// The file into which dwz moved what several debug files share.
    pub fn supplement(&self, debug: &Elf) -> Option<Elf> {
        let (name, id) = outline(debug)?.dwz_link?;
        let real = debug.path.canonicalize().unwrap_or_default();
        let mut places = vec![self.rooted(&name), real.with_file_name("").join(&name)];
        places.extend(cache::beside_copy(&debug.path, cache::DWZ_FILE));
        places.extend(container_root(&debug.path).map(|root| match name.strip_prefix("/") {
            Ok(name) => root.join(name),
            Err(_) => debug.path.with_file_name("").join(&name),
        }));
        first(&places, |elf| id.is_of(elf))
            .or_else(|| self.debug_file(Some(&id), &name, None, |_| true))
            .or_else(|| self.download(&id, Artifact::DebugInfo))
    }
}

pub fn first(places: &[PathBuf], right: impl Fn(&Elf) -> bool) -> Option<Elf> {
    places.iter().filter_map(|path| Elf::open(path).ok()).find(right)
}

fn outline(elf: &Elf) -> Option<Outline> {
    Outline::read(Source::Memory(&elf.bytes))
}

fn matches_stamp(elf: &Elf, stamp: &FileStamp) -> bool {
    outline(elf).zip(stamp.content.as_ref()).is_some_and(|(outline, content)| {
        BuildId::recorded(&stamp.build_id).is_none_or(|id| outline.has_id(&id))
            && outline.has_content(Source::Memory(&elf.bytes), content)
    })
}

/// Whether `debug` may hold the names of `binary`.
pub fn describes(debug: &Elf, binary: &Elf) -> bool {
    outline(debug).zip(outline(binary)).is_some_and(|(own, other)| {
        own.describes(Source::Memory(&debug.bytes), (&other, Source::Memory(&binary.bytes)))
    })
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
