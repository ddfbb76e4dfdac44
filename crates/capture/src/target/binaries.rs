//! Finds the file that a user means by a path, as the target's processes see it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use binary::{path_of_descriptor, without_deleted};
use perfdata::record::{FileId, Mmap, PROT_EXEC};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{Scope, with_descendants};
use crate::sys::cgroup::Hierarchy;
use crate::sys::procfs;

const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Binary {
    /// It only pins the file.
    pub file: File,
    /// The root of the processes that know it as `path`.
    pub root: PathBuf,
    pub path: PathBuf,
}

/// Code that a process of the target has mapped.
struct Mapped {
    pid: u32,
    range: (u64, u64),
    inode: u64,
    path: PathBuf,
    is_deleted: bool,
}

pub struct Binaries {
    /// One process for each root that the target's have.
    roots: Vec<u32>,
    /// Each file once.
    mapped: Vec<Mapped>,
}

impl Binaries {
    pub fn of(scope: &Scope) -> Self {
        let (mut roots, mut mapped) = (Vec::new(), Vec::new());
        let (mut seen_roots, mut seen_files) = (BTreeSet::new(), BTreeSet::new());
        for pid in processes(scope) {
            let inode = |name| Some(identity(&fs::metadata(format!("/proc/{pid}/{name}")).ok()?));
            let root = (inode("root"), inode("ns/mnt"));
            roots.extend((root.0.is_some() && seen_roots.insert(root)).then_some(pid));
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            for mmap in procfs::mappings(&maps) {
                if let FileId::Inode { major, minor, inode, .. } = mmap.file
                    && let Some(code) = Mapped::of(pid, &mmap)
                    && seen_files.insert((major, minor, inode))
                {
                    mapped.push(code);
                }
            }
        }
        Self { roots, mapped }
    }

    /// There are several if the target spans containers, or runs a file that has been replaced. A
    /// name without a slash is also looked for among mapped files, programs and libraries.
    pub fn find(&self, name: &Path) -> io::Result<Vec<Binary>> {
        let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
        let mut found = if is_bare { self.mapped_as(name) } else { Vec::new() };
        if name.is_absolute() {
            found.extend(self.roots.iter().filter_map(|&pid| in_root(pid, name).ok()));
        }
        if found.is_empty() {
            let programs = env::var_os("PATH").unwrap_or_default();
            let mut folders =
                env::split_paths(&programs).chain(library_folders()).filter(|_| is_bare);
            let others = |error| folders.find_map(|it| own(&it.join(name)).ok()).ok_or(error);
            found.push(own(name).or_else(others)?);
        }
        let replaced = self.mapped.iter().filter(|it| it.is_deleted);
        let replaced = replaced.filter(|it| found.iter().any(|binary| binary.path == it.path));
        found.extend(replaced.filter_map(Mapped::open).collect::<Vec<_>>());
        let mut seen = BTreeSet::new();
        found.retain(|it| it.file.metadata().is_ok_and(|file| seen.insert(identity(&file))));
        Ok(found)
    }

    /// The library of this name that the target has loaded, or else that it would.
    pub fn library(&self, name: &str) -> Vec<Binary> {
        if !self.roots.is_empty() {
            return self.mapped_as(name.as_ref());
        }
        library_folders().find_map(|folder| own(&folder.join(name)).ok()).into_iter().collect()
    }

    /// `libc.so.6` and `libc` both stand for `libc.so.6` and `libc-2.31.so`.
    fn mapped_as(&self, name: &Path) -> Vec<Binary> {
        let name = name.to_string_lossy();
        let stem = name.split(".so").next().unwrap_or_default();
        let answers = |own: &str| {
            let rest = own.strip_prefix(stem).unwrap_or("?");
            let has_version =
                matches!(rest.as_bytes(), [b'-', b'0'..=b'9', ..]) && rest.ends_with(".so");
            own == name || rest.starts_with(".so") || has_version
        };
        let is_named =
            |it: &&Mapped| it.path.file_name().is_some_and(|it| answers(&it.to_string_lossy()));
        self.mapped.iter().filter(is_named).filter_map(Mapped::open).collect()
    }
}

/// The file that a process has mapped as code at `address`, and the offset in it.
pub(crate) fn code_at(pid: u32, address: u64) -> Option<(Binary, u64)> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let mmap = procfs::mappings(&maps).find(|it| address.wrapping_sub(it.start) < it.len)?;
    Some((Mapped::of(pid, &mmap)?.open()?, address - mmap.start + mmap.offset))
}

impl Mapped {
    fn of(pid: u32, mmap: &Mmap<'_>) -> Option<Self> {
        let FileId::Inode { inode, .. } = mmap.file else { return None };
        let path = without_deleted(mmap.path);
        (mmap.protection & PROT_EXEC != 0).then(|| Self {
            pid,
            range: (mmap.start, mmap.start + mmap.len),
            inode,
            path: OsStr::from_bytes(path).into(),
            is_deleted: path != mmap.path,
        })
    }

    /// The first way takes CAP_SYS_ADMIN, and alone reaches a deleted file.
    fn open(&self) -> Option<Binary> {
        let (pid, (start, end)) = (self.pid, self.range);
        let by_mapping = own(format!("/proc/{pid}/map_files/{start:x}-{end:x}").as_ref()).ok();
        let is_same = |it: &Binary| it.file.metadata().is_ok_and(|it| it.ino() == self.inode);
        let file = by_mapping.or_else(|| in_root(pid, &self.path).ok().filter(is_same))?.file;
        Some(Binary { file, root: root_of(pid), path: self.path.clone() })
    }
}

fn processes(scope: &Scope) -> Vec<u32> {
    match scope {
        Scope::Processes(pids) => with_descendants(pids).unwrap_or_else(|_| pids.clone()),
        Scope::Threads(tids) => tids.iter().filter_map(|&tid| procfs::process_of(tid)).collect(),
        _ if scope.cgroups().is_empty() => Vec::new(),
        _ => {
            let all = Hierarchy::find().map(|hierarchy| hierarchy.walk()).unwrap_or_default();
            let below =
                all.iter().filter(|it| scope.cgroups().iter().any(|top| it.path.starts_with(top)));
            let lists =
                below.filter_map(|it| fs::read_to_string(it.path.join("cgroup.procs")).ok());
            lists.collect::<String>().lines().filter_map(|pid| pid.parse().ok()).collect()
        }
    }
}

fn library_folders() -> impl Iterator<Item = PathBuf> {
    let named = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let named: Vec<_> = env::split_paths(&named).collect();
    let debian =
        ["/usr/lib", "/lib"].map(|it| format!("{it}/{}-linux-gnu", env::consts::ARCH).into());
    let others = ["/usr/lib64", "/lib64", "/usr/lib", "/lib", "/usr/local/lib"].map(PathBuf::from);
    named.into_iter().chain(debian).chain(others)
}

fn identity(file: &fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn root_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

fn own(path: &Path) -> io::Result<Binary> {
    // Whoever names a file through a process means its debug file to be there too.
    let through: PathBuf = path.components().take(4).collect();
    let root = if through.starts_with("/proc") && through.ends_with("root") {
        through
    } else {
        "/".into()
    };
    pinned(rustix::fs::open(path, PIN, Mode::empty())?.into(), root)
}

/// A symbolic link there leads to a file there.
fn in_root(pid: u32, path: &Path) -> io::Result<Binary> {
    let root = rustix::fs::open(root_of(pid), PIN, Mode::empty())?;
    let file = rustix::fs::openat2(root, path, PIN, Mode::empty(), ResolveFlags::IN_ROOT)?;
    pinned(file.into(), root_of(pid))
}

fn pinned(file: File, root: PathBuf) -> io::Result<Binary> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(Binary { path: fs::read_link(path_of_descriptor(&file))?, file, root })
}
