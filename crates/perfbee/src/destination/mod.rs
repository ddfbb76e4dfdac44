//! The one way in which an output file is written. Root often writes where other users can too.

mod draft;
mod place;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use draft::Draft;
use place::{OTHERS_WRITE, Place, Walk, is_stranger, kind};
use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, Stat};

use crate::output;

pub const BUFFER: usize = 1 << 18;
/// Before the umask.
const USUAL_MODE: u32 = 0o666;
const PRIVATE_MODE: u32 = 0o600;
const SET_IDS: u32 = 0o6000;

pub type Out = BufWriter<File>;

pub struct Destination {
    path: PathBuf,
    kind: Kind,
}

enum Kind {
    Stdout,
    Stderr,
    /// A device, a FIFO or a descriptor, which must stay what it is.
    Stream(Place),
    File(Place),
}

/// A recording's new file, which is dropped unless it is put in place.
pub struct Pending<'a> {
    destination: &'a Destination,
    place: &'a Place,
    draft: Draft<'a>,
}

impl Destination {
    /// Refuses what would fail or do harm, before any time is spent on reading.
    pub fn new(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let destination = Self::find(path, Walk::FollowLinks)?;
        if let Kind::File(place) | Kind::Stream(place) = &destination.kind {
            let identity = |file: &Stat| (file.st_dev, file.st_ino);
            let mut inputs = inputs.iter().filter_map(|&input| fs::stat(input).ok());
            if place
                .existing
                .is_some_and(|it| inputs.any(|input| identity(&input) == identity(&it)))
            {
                bail!("{}: it is the recording being read", cannot(path));
            }
        }
        if let Kind::File(place) = &destination.kind {
            check_replaceable(place).with_context(|| cannot(path))?;
        }
        Ok(destination)
    }

    /// Also makes the folders that lead to it.
    pub fn with_folders(path: &Path) -> Result<Self> {
        Self::find(path, Walk::MakeFolders)?;
        Self::new(path, &[])
    }

    /// For [`Destination::open_in_place`], which needs no right to write the folder.
    pub fn of_log(path: &Path) -> Result<Self> {
        Self::find(path, Walk::FollowLinks)
    }

    /// As in perf, a link to a file is itself what becomes `NAME.old`.
    pub fn of_recording(path: &Path) -> Result<Self> {
        match Self::find(path, Walk::FollowLinks) {
            Ok(stream) if !stream.is_file() => Ok(stream),
            Err(error) if path.is_dir() => Err(error),
            _ => Self::find(path, Walk::KeepLastLink),
        }
    }

    fn find(path: &Path, walk: Walk) -> Result<Self> {
        let kind = match path.to_str() {
            _ if is_stdout(path) => Kind::Stdout,
            Some("/dev/stderr") => Kind::Stderr,
            _ => {
                let place = Place::find(path, walk).with_context(|| cannot(path))?;
                match place.existing.map(|it| (kind(&it), it.st_uid)) {
                    Some((FileType::Directory, _)) => bail!("{}: it is a folder", cannot(path)),
                    Some((FileType::Fifo, user)) if is_stranger(user) && !place.is_descriptor => {
                        bail!(
                            "{}: it is a FIFO of user {user}; if that is meant, write to `-` and redirect it",
                            cannot(path)
                        )
                    }
                    _ if place.is_stream() => Kind::Stream(place),
                    _ => Kind::File(place),
                }
            }
        };
        Ok(Self { path: path.to_owned(), kind })
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_))
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.kind, Kind::Stdout)
    }

    pub fn is_terminal(&self) -> bool {
        self.is_stdout() && io::stdout().is_terminal()
    }

    /// An existing file is replaced only by a whole one.
    pub fn write(&self, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
        // A limit on the file's size then fails the write, as a full disk does.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        match &self.kind {
            Kind::File(place) => replace(place, |file| fill(file, contents)),
            _ => fill(self.open_in_place(false)?, contents),
        }
        .with_context(|| cannot(&self.path))
    }

    /// For output that is read while it grows. Opening a FIFO waits for its reader.
    pub fn open_in_place(&self, append: bool) -> Result<File> {
        match &self.kind {
            Kind::Stdout => output::stdout(),
            Kind::Stderr => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            Kind::Stream(place) => open_stream(place),
            Kind::File(place) => open_file(place, append),
        }
        .with_context(|| cannot(&self.path))
    }

    /// A file that only its owner may read.
    pub fn start_recording(&self) -> Result<(File, Pending<'_>)> {
        let Kind::File(place) = &self.kind else { bail!("{}: it is no file", cannot(&self.path)) };
        let draft = Draft::new(place, PRIVATE_MODE).with_context(|| cannot(&self.path))?;
        Ok((draft.file.try_clone()?, Pending { destination: self, place, draft }))
    }

    /// Gives the file the name that `other` has, in its own folder.
    pub fn rename_to(&self, other: &Path) -> Result<()> {
        let renamed = self.beside(other).and_then(|(Place { folder, name, .. }, new)| {
            Ok(fs::renameat(folder, name, folder, new)?)
        });
        renamed.with_context(|| format!("cannot rename it to {}", other.display()))
    }

    /// Removes a file that [`Destination::rename_to`] has named.
    pub fn remove_beside(&self, other: &Path) -> io::Result<()> {
        let (place, name) = self.beside(other)?;
        Ok(fs::unlinkat(&place.folder, name, AtFlags::empty())?)
    }

    fn beside<'a>(&self, other: &'a Path) -> io::Result<(&Place, &'a std::ffi::OsStr)> {
        match (&self.kind, other.file_name()) {
            (Kind::File(place), Some(name)) => Ok((place, name)),
            _ => Err(io::ErrorKind::InvalidFilename.into()),
        }
    }
}

impl Pending<'_> {
    /// Gives the file its name. An earlier one becomes `NAME.old`.
    pub fn commit(self) -> Result<()> {
        let (Place { folder, name, .. }, path) = (self.place, &self.destination.path);
        let keep_earlier = || {
            let mut old = name.clone();
            old.push(".old");
            if !fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| it.st_size > 0) {
                return Ok(());
            }
            fs::renameat(folder, name, folder, &old).map_err(|cause| {
                let path = path.display();
                io::Error::other(format!("cannot keep the earlier one as {path}.old: {cause}"))
            })
        };
        self.draft.commit(keep_earlier).with_context(|| cannot(path))
    }
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// What messages call it.
pub fn shown(path: &Path) -> String {
    if is_stdout(path) { "standard output".into() } else { path.display().to_string() }
}

fn cannot(path: &Path) -> String {
    format!("cannot write {}", shown(path))
}

pub fn fill(file: File, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, file);
    contents(&mut out).and_then(|()| out.flush())
}

fn check_replaceable(place: &Place) -> io::Result<()> {
    if let Some(existing) = &place.existing {
        place.check_owner(existing)?;
        fs::accessat(&place.folder, &place.name, Access::WRITE_OK, AtFlags::empty())?;
    }
    Ok(fs::accessat(&place.folder, ".", Access::WRITE_OK, AtFlags::empty())?)
}

fn replace(place: &Place, fill: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let draft =
        Draft::new(place, if place.existing.is_some() { PRIVATE_MODE } else { USUAL_MODE })?;
    draft.remove_on_signal()?;
    fill(draft.file.try_clone()?)?;
    if let Some(earlier) = &place.existing {
        take_over_rights(&draft.file, earlier)?;
    }
    draft.commit(|| Ok(()))
}

/// The file stays its owner's. It is data, so it is never a program, least of all a setuid one.
fn take_over_rights(file: &File, earlier: &Stat) -> io::Result<()> {
    // Only root may give a file away, and some file systems have no owners or modes.
    let give = |user, group| std::os::unix::fs::fchown(file, user, group).is_ok();
    let has_group = give(None, Some(earlier.st_gid));
    let has_owner = give(Some(earlier.st_uid), None);
    let mut mode = earlier.st_mode & if has_group { USUAL_MODE } else { 0o606 };
    if !has_owner || earlier.st_uid == 0 {
        mode &= !OTHERS_WRITE;
    }
    match fs::fchmod(file, Mode::from(mode)) {
        Err(rustix::io::Errno::PERM | rustix::io::Errno::NOTSUP) => Ok(()),
        other => Ok(other?),
    }
}

fn open_stream(place: &Place) -> io::Result<File> {
    // Whoever opened a descriptor has chosen whether to empty its file.
    let flags = if place.is_descriptor { OFlags::APPEND } else { OFlags::NOFOLLOW };
    let flags = flags | OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let stream = fs::openat(&place.folder, &place.name, flags, Mode::empty())?;
    let identity = |it: Stat| (it.st_dev, it.st_ino, it.st_uid, kind(&it));
    if place.existing.map(identity) != Some(identity(fs::fstat(&stream)?)) {
        return Err(swapped());
    }
    Ok(stream.into())
}

/// Checks the file that was opened, and changes it only then.
fn open_file(place: &Place, append: bool) -> io::Result<File> {
    place.existing.iter().try_for_each(|existing| place.check_owner(existing))?;
    let wary = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut flags = wary | OFlags::WRONLY | OFlags::CREATE;
    flags.set(OFlags::APPEND, append);
    let file = File::from(fs::openat(&place.folder, &place.name, flags, Mode::from(USUAL_MODE))?);
    let opened = fs::fstat(&file)?;
    if kind(&opened) != FileType::RegularFile {
        return Err(swapped());
    }
    place.check_owner(&opened)?;
    place.check_other_names(&opened)?;
    // The kernel clears them for every writer but root.
    if opened.st_mode & SET_IDS != 0 && rustix::process::geteuid().is_root() {
        fs::fchmod(&file, Mode::from(opened.st_mode & 0o777))?;
    }
    if !append {
        file.set_len(0)?;
    }
    Ok(file)
}

fn swapped() -> io::Error {
    io::Error::other("something else took its place while it was being opened")
}
