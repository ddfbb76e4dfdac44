//! Writing as root into a folder that another user may be changing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const MOST_LINKS: u32 = 40;
const PIN: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const OWNER_ONLY: Mode = Mode::RUSR.union(Mode::WUSR);

/// An open folder. Whatever is renamed or linked meanwhile, files go into this one.
pub struct Folder(OwnedFd);

impl Folder {
    /// Makes the folder if need be. Of the symbolic links on the way, only ours and root's are
    /// followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        let start = if path.is_absolute() { "/" } else { "." };
        Self(fs::open(start, PIN, Mode::empty())?).walk(path, &mut { MOST_LINKS })
    }

    /// Makes a folder within this one if need be, following no link.
    pub fn below(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        if !path.as_ref().components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        Self(self.0.try_clone()?).walk(path.as_ref(), &mut 0)
    }

    /// Like [`Folder::below`], but makes nothing.
    pub fn existing(&self, path: &Path) -> io::Result<Self> {
        path.components().try_fold(Self(self.0.try_clone()?), |folder, part| match part {
            Component::Normal(name) => {
                Ok(Self(fs::openat(&folder.0, name, PIN | OFlags::DIRECTORY, Mode::empty())?))
            }
            _ => Err(io::ErrorKind::InvalidFilename.into()),
        })
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut names = Vec::new();
        for entry in fs::Dir::new(fs::openat(&self.0, ".", flags, Mode::empty())?)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Of a link itself, if it is one.
    pub(crate) fn status(&self, name: impl AsRef<Path>) -> Option<Stat> {
        fs::statat(&self.0, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn link_target(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(OsStr::from_bytes(fs::readlinkat(&self.0, path.as_ref(), []).ok()?.as_bytes()).into())
    }

    /// Removes a file, a link or an empty folder, following no link on the way.
    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let folder = self.existing(folder)?;
        Ok(match fs::unlinkat(&folder.0, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => fs::unlinkat(&folder.0, name, AtFlags::REMOVEDIR),
            other => other,
        }?)
    }

    /// Notes that what it holds is needed again, so that pruning by age spares it.
    pub fn mark_used(&self) {
        let now = fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
        let times = fs::Timestamps { last_access: now, last_modification: now };
        let _ = fs::utimensat(&self.0, ".", &times, AtFlags::empty());
    }

    fn walk(mut self, path: &Path, links_left: &mut u32) -> io::Result<Self> {
        for name in path.components().map(Component::as_os_str) {
            let pin = || fs::openat(&self.0, name, PIN, Mode::empty());
            let next = pin().or_else(|_| match fs::mkdirat(&self.0, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => pin(),
                Err(error) => Err(error),
            })?;
            let found = fs::fstat(&next)?;
            let is_trusted = [0, rustix::process::geteuid().as_raw()].contains(&found.st_uid);
            self = match FileType::from_raw_mode(found.st_mode) {
                FileType::Directory => Self(next),
                FileType::Symlink if is_trusted && *links_left > 0 => {
                    *links_left -= 1;
                    let target = fs::readlinkat(&next, "", [])?;
                    self.walk(OsStr::from_bytes(target.as_bytes()).as_ref(), links_left)?
                }
                FileType::Symlink => {
                    let text = format!("{} is a link that may lead anywhere", name.display());
                    return Err(io::Error::other(text));
                }
                _ => return Err(Errno::NOTDIR.into()),
            };
        }
        Ok(self)
    }

    /// Opens a regular file, through links too.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<File> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = File::from(fs::openat(&self.0, path.as_ref(), flags, Mode::empty()).ok()?);
        handle.metadata().ok()?.is_file().then(|| readable(&handle))?
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let system = fs::fstatvfs(&self.0)?;
        // Some file systems, such as ramfs, count nothing.
        let counted = system.f_blocks > 0;
        Ok(if counted { system.f_bavail.saturating_mul(system.f_frsize) } else { u64::MAX })
    }

    /// A file that is gone once it is closed.
    pub fn nameless(&self) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, ".", flags, OWNER_ONLY)?.into())
    }

    /// Makes the file appear complete or not at all. Where the file system has nameless files, that
    /// holds even if we are killed. Only the owner may read it: its original may be private.
    pub fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Ok(mut file) = self.nameless() {
            return fill(&mut file).and_then(|()| self.hard_link(name, &file));
        }
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        self.replace(name, |partial| {
            fill(&mut fs::openat(&self.0, partial, flags, OWNER_ONLY)?.into())
        })
    }

    pub fn hard_link(&self, name: &str, file: &File) -> io::Result<()> {
        let link = |name: &str| {
            fs::linkat(CWD, path_of_descriptor(file), &self.0, name, AtFlags::SYMLINK_FOLLOW)
        };
        match link(name) {
            Err(Errno::EXIST) => self.replace(name, |partial| Ok(link(partial)?)),
            linked => Ok(linked?),
        }
    }

    pub fn symlink(&self, name: &str, target: &Path) -> io::Result<()> {
        self.replace(name, |partial| Ok(fs::symlinkat(target, &self.0, partial)?))
    }

    fn replace(&self, name: &str, make: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
        let partial = format!(".{name}.{}", rustix::thread::gettid().as_raw_pid());
        let remove = || fs::unlinkat(&self.0, &partial, AtFlags::empty());
        let _ = remove();
        let made =
            make(&partial).and_then(|()| Ok(fs::renameat(&self.0, &partial, &self.0, name)?));
        // A rename between two links to one file leaves both.
        let _ = remove();
        made
    }
}

pub fn path_of_descriptor(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Opens for reading what was opened with `O_PATH` and found to be a regular file.
pub fn readable(handle: &File) -> Option<File> {
    // Without NONBLOCK, a lease on the file would hold up the open.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    fs::open(path_of_descriptor(handle), flags, Mode::empty()).ok().map(File::from)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_within_the_folder_leads_a_write_out_of_it() {
        let (home, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("file"), "kept").unwrap();
        symlink(outside.path(), home.path().join("folder")).unwrap();
        symlink(outside.path().join("file"), home.path().join("file")).unwrap();

        let folder = Folder::open(home.path()).unwrap();
        for path in ["folder", "folder/new", "../new", "/new"] {
            assert!(folder.below(path).is_err(), "{path}");
        }
        folder.write("file", |file| file.write_all(b"new")).unwrap();
        assert_eq!(fs::read(home.path().join("file")).unwrap(), b"new");
        assert_eq!(fs::read(outside.path().join("file")).unwrap(), b"kept");
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    }

    #[test]
    fn our_own_link_may_lead_to_the_folder() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("disk")).unwrap();
        symlink(home.path().join("disk"), home.path().join("link")).unwrap();
        symlink("loop", home.path().join("loop")).unwrap();
        Folder::open(&home.path().join("link/cache")).unwrap();
        assert!(home.path().join("disk/cache").is_dir());
        assert!(Folder::open(&home.path().join("loop")).is_err());
    }

    #[test]
    fn a_write_that_fails_leaves_nothing() {
        let home = tempfile::tempdir().unwrap();
        let fail = |file: &mut File| file.write_all(b"half").and(Err(io::Error::other("cut")));
        assert!(Folder::open(home.path()).unwrap().write("file", fail).is_err());
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
    }
}
