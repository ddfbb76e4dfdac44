//! Finding cgroups by name and id, in the v2 hierarchy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    // A mount on /sys/fs/cgroup would hide the v1 hierarchies that may be there.
    #[error(
        "no cgroup2 file system is mounted; run `mkdir -p /run/cgroup2 && mount -t cgroup2 none \
         /run/cgroup2`"
    )]
    NotMounted,
    #[error("there is no cgroup `{name}` under {}", mount.display())]
    Missing { name: String, mount: PathBuf },
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cgroup {
    /// What BPF and samples call it: the inode number of its folder. It is never reused.
    pub id: u64,
    /// Its path below the mount, such as `/system.slice`. The root is `/`.
    pub name: String,
    /// Its folder.
    pub path: PathBuf,
}

/// The mounted v2 hierarchy.
#[derive(Debug, Clone)]
pub struct Hierarchy {
    mount: PathBuf,
}

impl Hierarchy {
    pub fn find() -> Result<Self, Error> {
        let path = Path::new("/proc/self/mountinfo");
        let table = fs::read(path).map_err(|error| unreadable(path, error))?;
        widest_mount(&table).map(|mount| Self { mount }).ok_or(Error::NotMounted)
    }

    pub fn mount(&self) -> &Path {
        &self.mount
    }

    /// Takes a path below the mount, with or without a leading `/`, or a folder's whole path.
    pub fn resolve(&self, name: impl AsRef<Path>) -> Result<Cgroup, Error> {
        let name = name.as_ref();
        let missing =
            || Error::Missing { name: name.display().to_string(), mount: self.mount.clone() };
        let mut path = self.mount.clone();
        for part in name.strip_prefix(&self.mount).unwrap_or(name).components() {
            match part {
                Component::Normal(part) => path.push(part),
                Component::ParentDir => return Err(missing()),
                _ => {}
            }
        }
        match fs::metadata(&path) {
            Ok(meta) if meta.is_dir() => Ok(self.at(path, meta.ino())),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(unreadable(&path, error))
            }
            _ => Err(missing()),
        }
    }

    /// Every cgroup that exists now, parents before their children.
    pub fn walk(&self) -> Vec<Cgroup> {
        self.resolve("/").map_or(Vec::new(), |root| self.below(root, usize::MAX))
    }

    /// `top` and the cgroups up to `levels` below it, parents before their children.
    pub fn below(&self, top: Cgroup, levels: usize) -> Vec<Cgroup> {
        let depth = |cgroup: &Cgroup| cgroup.path.components().count();
        let deepest = depth(&top).saturating_add(levels);
        let (mut found, mut next) = (vec![top], 0);
        while let Some(parent) = found.get(next).filter(|parent| depth(parent) < deepest) {
            // A cgroup may be removed at any moment, so errors only mean that it is gone.
            for entry in fs::read_dir(&parent.path).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    found.push(self.at(entry.path(), entry.ino()));
                }
            }
            next += 1;
        }
        found
    }

    /// Names a child, which need not exist any more.
    pub fn child(&self, parent: &Cgroup, name: &[u8], id: u64) -> Cgroup {
        self.at(parent.path.join(OsStr::from_bytes(name)), id)
    }

    fn at(&self, path: PathBuf, id: u64) -> Cgroup {
        let below = path.strip_prefix(&self.mount).unwrap_or(&path).as_os_str().as_bytes();
        Cgroup { id, name: format!("/{}", perfdata::text::from_bytes(below)), path }
    }
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::Unreadable { path: path.to_owned(), error }
}

/// Of the cgroup2 mounts, the first that shows the most of the hierarchy.
fn widest_mount(mountinfo: &[u8]) -> Option<PathBuf> {
    let mounts = mountinfo.split(|&byte| byte == b'\n').filter_map(|line| {
        let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let separator = fields.iter().position(|&field| field == b"-")?;
        (*fields.get(separator + 1)? == b"cgroup2").then_some((*fields.get(3)?, *fields.get(4)?))
    });
    mounts.min_by_key(|(root, _)| root.len()).map(|(_, point)| unescape(point))
}

/// The mount table writes spaces and the like as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let octal = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let escaped = rest.get(..3).filter(|_| first == b'\\').and_then(octal);
        bytes.push(escaped.unwrap_or(first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_hierarchy_is_preferred_to_a_part() {
        let table = b"1 0 0:1 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
            2 0 0:2 /pod /part rw shared:4 - cgroup2 none rw\n\
            3 0 0:2 / /my\\040cgroups rw - cgroup2 none rw\n";
        assert_eq!(widest_mount(table), Some("/my cgroups".into()));
    }

    #[test]
    fn a_child_is_named_without_being_there() {
        let hierarchy = Hierarchy { mount: "/nowhere".into() };
        let child = hierarchy.child(&hierarchy.at("/nowhere".into(), 1), b"a\xff", 2);
        assert_eq!(hierarchy.child(&child, b"b", 3).name, "/a\\xff/b");
    }

    #[test]
    fn names_stay_below_the_mount() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b")).unwrap();
        let hierarchy = Hierarchy { mount: dir.path().to_owned() };
        for name in [Path::new("a/b"), Path::new("/a/b/"), &dir.path().join("a/b")] {
            assert_eq!(hierarchy.resolve(name).unwrap().name, "/a/b");
        }
        assert!(hierarchy.resolve("a/../..").is_err());
        let names: Vec<_> = hierarchy.walk().into_iter().map(|cgroup| cgroup.name).collect();
        assert_eq!(names, ["/", "/a", "/a/b"]);
    }
}
