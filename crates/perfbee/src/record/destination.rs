//! Where a recording goes. An earlier file is not touched until sampling has begun.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use capture::record::Output;

/// A new file under a temporary name, which is removed unless it is put in place.
pub struct Pending {
    temporary: PathBuf,
    path: PathBuf,
}

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// Whether the path names something to write into, rather than a file to replace.
pub fn is_stream(path: &Path) -> bool {
    is_stdout(path)
        || path == Path::new("/dev/stderr")
        || path.starts_with("/dev/fd")
        || path.starts_with("/proc")
        || fs::metadata(path).is_ok_and(|meta| !meta.is_file())
}

pub fn open(path: &Path) -> anyhow::Result<(Output, Option<Pending>)> {
    let context = || format!("cannot write {}", path.display());
    if is_stdout(path) {
        if io::stdout().is_terminal() {
            bail!("a recording is binary: pipe it to a command, or use -o FILE");
        }
        let pipe = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        return Ok((Output::Pipe(Box::new(pipe)), None));
    }
    if is_stream(path) {
        let stream = File::options().write(true).truncate(true).open(path).with_context(context)?;
        return Ok((Output::Pipe(Box::new(stream)), None));
    }
    let (file, pending) = Pending::create(path).with_context(context)?;
    Ok((Output::File(file), Some(pending)))
}

impl Pending {
    pub fn create(path: &Path) -> io::Result<(File, Self)> {
        if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        match fs::symlink_metadata(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
        let temporary = path.with_file_name(format!(".perfbee-{}-{unique}", std::process::id()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
        Ok((file, Self { temporary, path: path.to_owned() }))
    }

    /// Gives the file its name. An earlier one becomes `NAME.old`.
    pub fn commit(self) -> anyhow::Result<()> {
        let mut old = self.path.clone().into_os_string();
        old.push(".old");
        if fs::symlink_metadata(&self.path).is_ok_and(|earlier| earlier.len() > 0) {
            fs::rename(&self.path, &old).with_context(|| {
                format!("cannot keep the earlier {} as {}", self.path.display(), old.display())
            })?;
        }
        let placed = fs::rename(&self.temporary, &self.path);
        placed.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}
