//! An output that replaces an existing file only once it is whole.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::Access;

use crate::output;

const BUFFER: usize = 1 << 18;

pub type Out = BufWriter<File>;

pub enum Destination {
    Stdout,
    /// A device or a FIFO, which must stay what it is.
    Special(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// Refuses what would fail or do harm, before any time is spent on reading.
    pub fn new(path: &Path, inputs: &[&Path]) -> Result<Self> {
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return Ok(Self::Stdout);
        }
        let cannot = || format!("cannot write {}", path.display());
        let mut path = path.to_owned();
        if let Ok(existing) = fs::metadata(&path) {
            let is_same = |other: fs::Metadata| {
                (other.dev(), other.ino()) == (existing.dev(), existing.ino())
            };
            if existing.is_dir() {
                bail!("{}: it is a folder", cannot());
            } else if inputs.iter().any(|input| fs::metadata(input).is_ok_and(is_same)) {
                bail!("{}: it is the recording being read", cannot());
            } else if !existing.is_file() {
                return Ok(Self::Special(path));
            }
            rustix::fs::access(&path, Access::WRITE_OK).with_context(cannot)?;
            // Through a symbolic link, the file is replaced and not the link.
            path = path.canonicalize().with_context(cannot)?;
        }
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        rustix::fs::access(folder, Access::WRITE_OK).with_context(cannot)?;
        Ok(Self::File(path))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Stdout) && io::stdout().is_terminal()
    }

    pub fn write(&self, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
        let fill = |file| fill(file, contents);
        let (path, outcome) = match self {
            Self::Stdout => (Path::new("standard output"), output::stdout().and_then(fill)),
            Self::Special(path) => (&**path, File::create(path).and_then(fill)),
            Self::File(path) => (&**path, replace(path, fill)),
        };
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Compresses on another thread, since that takes as long as making the contents.
pub fn gzip(out: &mut Out, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    // A small pipe is only slower.
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, 4 * BUFFER);
    std::thread::scope(|scope| {
        let compressor = scope.spawn(|| {
            let mut encoder = GzEncoder::new(out, Compression::fast());
            io::copy(&mut BufReader::with_capacity(BUFFER, reader), &mut encoder)?;
            encoder.finish().map(drop)
        });
        let made = fill(OwnedFd::from(writer).into(), contents);
        // If the compressor failed, its error is the cause of the other.
        compressor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(made)
    })
}

fn fill(file: File, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER, file);
    contents(&mut out).and_then(|()| out.flush())
}

fn replace(path: &Path, fill: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(format!(".perfbee-{}.tmp", std::process::id()));
    let file = File::create_new(&draft)?;
    let outcome = fs::metadata(path)
        .map_or(Ok(()), |old| file.set_permissions(old.permissions()))
        .and_then(|()| fill(file))
        .and_then(|()| fs::rename(&draft, path));
    if outcome.is_err() {
        // The error that matters is the first one.
        let _ = fs::remove_file(&draft);
    }
    outcome
}
