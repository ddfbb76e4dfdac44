//! A new file that has no name until it is put in place, so that a run which ends early, even by
//! `kill -9`, leaves nothing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::place::Place;

pub struct Draft<'a> {
    place: &'a Place,
    pub file: File,
    hidden_name: String,
    /// From the start on a file system without `O_TMPFILE`, such as NFS.
    has_hidden_name: bool,
}

impl<'a> Draft<'a> {
    pub fn new(place: &'a Place, mode: u32) -> io::Result<Self> {
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let hidden_name = format!(".perfbee-{}-{unique}", std::process::id());
        let open = |name: &str, flags| {
            let flags = flags | OFlags::WRONLY | OFlags::CLOEXEC;
            fs::openat(&place.folder, name, flags, Mode::from(mode)).map(File::from)
        };
        let nameless = open(".", OFlags::TMPFILE).ok().filter(|file| in_proc(file).exists());
        let has_hidden_name = nameless.is_none();
        let file =
            nameless.map_or_else(|| open(&hidden_name, OFlags::CREATE | OFlags::EXCL), Ok)?;
        Ok(Self { place, file, hidden_name, has_hidden_name })
    }

    /// For a command that signals end at once, without dropping anything.
    pub fn remove_on_signal(&self) -> io::Result<()> {
        if !self.has_hidden_name {
            return Ok(());
        }
        let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter();
        let mut signals = Signals::new(fatal.filter(|&it| !capture::target::is_ignored(it)))?;
        let (folder, name) = (self.place.folder.try_clone()?, self.hidden_name.clone());
        let remove = move || {
            for signal in signals.forever() {
                let _ = fs::unlinkat(&folder, &name, AtFlags::empty());
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        };
        std::thread::Builder::new().spawn(remove).map(drop)
    }

    /// Takes the place of whatever has the name, in one step. `before` runs once that is all that
    /// is left to do.
    pub fn commit(mut self, before: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let Place { folder, name, .. } = self.place;
        if !self.has_hidden_name {
            // A link cannot replace a file.
            let (from, flags) = (in_proc(&self.file), AtFlags::SYMLINK_FOLLOW);
            fs::linkat(CWD, from, folder, &self.hidden_name, flags)?;
            self.has_hidden_name = true;
        }
        before()?;
        fs::renameat(folder, &self.hidden_name, folder, name)?;
        self.has_hidden_name = false;
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.has_hidden_name {
            let _ = fs::unlinkat(&self.place.folder, &self.hidden_name, AtFlags::empty());
        }
    }
}

fn in_proc(file: &File) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}
