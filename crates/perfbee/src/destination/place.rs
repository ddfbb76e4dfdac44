//! Follows an output's path step by step, so that no other user can lead root elsewhere.
//!
//! Every later call is relative to the open folder, so nothing can be swapped in between.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// As in the kernel.
const MOST_LINKS: usize = 40;
pub const OTHERS_WRITE: u32 = 0o002;
const GROUP_WRITES: u32 = 0o020;

/// A name in an open folder.
pub struct Place {
    pub folder: OwnedFd,
    pub name: OsString,
    pub existing: Option<Stat>,
    /// It is a link such as `/proc/self/fd/3`, and `existing` is what is open there.
    pub is_descriptor: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    FollowLinks,
    /// A link at the end is itself the place.
    KeepLastLink,
    MakeFolders,
}

impl Place {
    pub fn find(path: &Path, walk: Walk) -> io::Result<Self> {
        let start = if path.is_absolute() { "/" } else { "." };
        let mut folder = open_folder(&CWD, OsStr::new(start), OFlags::empty())?;
        let (mut steps, mut link_owners) = (Vec::new(), Vec::new());
        push_steps(&mut steps, path.as_os_str());
        while let Some(name) = steps.pop() {
            let is_last = steps.is_empty();
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let entry = match fs::openat(&folder, &name, flags, Mode::empty()) {
                Err(Errno::NOENT) if is_last || walk == Walk::MakeFolders => {
                    let place = Self { folder, name, existing: None, is_descriptor: false };
                    place.check_links(&link_owners)?;
                    if is_last {
                        return Ok(place);
                    }
                    fs::mkdirat(&place.folder, &place.name, Mode::from(0o777))?;
                    folder = open_folder(&place.folder, &place.name, OFlags::NOFOLLOW)?;
                    continue;
                }
                other => other?,
            };
            let mut existing = fs::fstat(&entry)?;
            let follows =
                kind(&existing) == FileType::Symlink && !(is_last && walk == Walk::KeepLastLink);
            if follows {
                link_owners.push(existing.st_uid);
                if link_owners.len() > MOST_LINKS {
                    return Err(Errno::LOOP.into());
                }
                // Only the kernel can follow the links in /proc, whose text is no path.
                if fs::fstatfs(&entry)?.f_type != fs::PROC_SUPER_MAGIC {
                    let target = fs::readlinkat(&entry, "", Vec::new())?;
                    push_steps(&mut steps, OsStr::from_bytes(target.as_bytes()));
                    continue;
                }
                existing = fs::statat(&folder, &name, AtFlags::empty())?;
            }
            if is_last {
                let place = Self { folder, name, existing: Some(existing), is_descriptor: follows };
                return place.check_links(&link_owners).map(|()| place);
            }
            folder = if follows { open_folder(&folder, &name, OFlags::empty())? } else { entry };
        }
        Err(Errno::NOENT.into())
    }

    /// Whether it is something to write into, rather than a file to replace.
    pub fn is_stream(&self) -> bool {
        let is_file = |it: &Stat| matches!(kind(it), FileType::RegularFile | FileType::Symlink);
        self.is_descriptor || self.existing.as_ref().is_some_and(|it| !is_file(it))
    }

    /// Another user's link may lead only to what that user could write without our help.
    fn check_links(&self, owners: &[u32]) -> io::Result<()> {
        let folder = fs::fstat(&self.folder)?;
        let may_write = |user, it: &Stat| it.st_uid == user || it.st_mode & OTHERS_WRITE != 0;
        let is_within_reach = |user| match &self.existing {
            Some(existing) if self.is_stream() => may_write(user, existing),
            Some(existing) if folder.st_uid != user && existing.st_uid != user => false,
            _ => may_write(user, &folder),
        };
        match owners.iter().find(|&&user| is_stranger(user) && !is_within_reach(user)) {
            Some(user) => Err(io::Error::other(format!(
                "a link of user {user} leads to what that user does not own; name the real path"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a file that another user put in a shared folder, to be handed what is written.
    pub fn check_owner(&self, file: &Stat) -> io::Result<()> {
        let (folder, user) = (fs::fstat(&self.folder)?, file.st_uid);
        if is_stranger(user) && user != folder.st_uid && folder.st_mode & OTHERS_WRITE != 0 {
            return Err(io::Error::other(format!(
                "it is a file of user {user}, in a folder that anyone may write; choose another name"
            )));
        }
        Ok(())
    }

    /// Refuses a hard link that another user could have made, to a file that is not theirs.
    pub fn check_other_names(&self, file: &Stat) -> io::Result<()> {
        let folder = fs::fstat(&self.folder)?;
        let is_shared = folder.st_mode & (OTHERS_WRITE | GROUP_WRITES) != 0;
        let is_exposed = is_shared || is_stranger(folder.st_uid) && file.st_uid != folder.st_uid;
        if file.st_nlink > 1 && is_exposed && rustix::process::geteuid().is_root() {
            return Err(io::Error::other(
                "it is a hard link, in a folder that others may write; remove it first",
            ));
        }
        Ok(())
    }
}

/// Whether we are root, and `user` is neither root nor the one who ran sudo.
pub fn is_stranger(user: u32) -> bool {
    let ran_sudo = std::env::var("SUDO_UID").is_ok_and(|id| id.parse() == Ok(user));
    // In a user namespace, the machine's root, who owns /proc/self and /dev/fd, has another id.
    let is_root = user == 0 || fs::lstat("/proc/self").is_ok_and(|link| link.st_uid == user);
    rustix::process::geteuid().is_root() && !is_root && !ran_sudo
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The next step goes last. A `/` at the end asks for a folder, as `/.` does.
fn push_steps(steps: &mut Vec<OsString>, path: &OsStr) {
    steps.extend(path.as_bytes().ends_with(b"/").then(|| ".".into()));
    let parts = path.as_bytes().rsplit(|&byte| byte == b'/').filter(|part| !part.is_empty());
    steps.extend(parts.map(|part| OsStr::from_bytes(part).to_owned()));
    steps.extend(path.as_bytes().starts_with(b"/").then(|| "/".into()));
}

fn open_folder(at: &impl std::os::fd::AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(fs::openat(at, name, flags, Mode::empty())?)
}
