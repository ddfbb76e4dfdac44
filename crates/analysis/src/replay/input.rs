//! Opens a recording, and reads it on a thread of its own.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use perfdata::{Batch, ReadSummary, Reader};

use symbols::archive::Archive;

use crate::Error;

/// Steps that are read ahead of the analysis.
const READ_AHEAD: usize = 1;
/// A step of a file has enough records to keep many threads busy, unless its rounds are tiny.
const STEP_BYTES: usize = 2 << 20;
const STEP_BATCHES: usize = 32;

pub(super) enum Read {
    Batches { batches: Vec<Batch>, position: u64 },
    End(ReadSummary),
}

/// Opens a file, a FIFO, the directory of `perf record --threads`, or standard input for `-`.
/// Also returns its size, if it has one.
pub(super) fn open(path: &Path) -> Result<(Reader, Option<u64>), Error> {
    let name =
        if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
    try_open(path).map_err(|error| {
        let advice = match &error {
            perfdata::Error::Io(error) => match error.kind() {
                io::ErrorKind::NotFound => {
                    "; run `perfbee record` first, or name a recording with -i"
                }
                io::ErrorKind::PermissionDenied => {
                    "; read it as the user who recorded it, or chown it"
                }
                _ => "",
            },
            _ => "",
        };
        Error::Input { path: name, cause: format!("{error}{advice}") }
    })
}

/// The recording in an archive, with its size. `None` if `path` is something else.
pub(super) fn open_archive(path: &Path) -> Result<Option<(Reader, u64, Archive)>, Error> {
    let open = || -> Result<_, perfdata::Error> {
        let Some(archive) = Archive::open(path)? else { return Ok(None) };
        let (recording, size) = archive.recording();
        Ok(Some((Reader::file(recording)?, size, archive)))
    };
    let refuse = |error: perfdata::Error| Error::Input {
        path: path.display().to_string(),
        cause: error.to_string(),
    };
    if path == Path::new("-") { Ok(None) } else { open().map_err(refuse) }
}

fn try_open(path: &Path) -> Result<(Reader, Option<u64>), perfdata::Error> {
    if path == Path::new("-") {
        use std::os::fd::AsFd;
        return open_file(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    if !path.is_dir() {
        return open_file(File::open(path)?);
    }
    if !path.join("data").is_file() {
        return Err(perfdata::Error::NotPerfData);
    }
    let (mut reader, mut size) = open_file(File::open(path.join("data"))?)?;
    let mut parts = Vec::new();
    for entry in fs::read_dir(path)? {
        let part = entry?.path();
        let number = part
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok());
        parts.extend(number.filter(|_| part.is_file()).map(|number| (number, part)));
    }
    parts.sort();
    for (_, part) in parts {
        let file = File::open(part)?;
        size = Some(size.unwrap_or(0) + file.metadata()?.len());
        reader.add_part(file);
    }
    Ok((reader, size))
}

fn open_file(file: File) -> Result<(Reader, Option<u64>), perfdata::Error> {
    let metadata = file.metadata()?;
    if metadata.is_file() {
        Ok((Reader::file(file)?, Some(metadata.len())))
    } else {
        Ok((Reader::pipe(file)?, None))
    }
}

/// The rounds of a `live` recording are handed over one by one.
pub(super) fn read_ahead(mut reader: Reader, live: bool) -> Receiver<Read> {
    let (sender, receiver) = mpsc::sync_channel(READ_AHEAD);
    std::thread::spawn(move || {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = reader.next_batch() {
            bytes += batch.bytes();
            batches.push(batch);
            if live || bytes >= STEP_BYTES || batches.len() == STEP_BATCHES {
                let (batches, position) = (std::mem::take(&mut batches), reader.position());
                if sender.send(Read::Batches { batches, position }).is_err() {
                    return;
                }
                bytes = 0;
            }
        }
        if !batches.is_empty() {
            let _ = sender.send(Read::Batches { batches, position: reader.position() });
        }
        let _ = sender.send(Read::End(reader.summary()));
    });
    receiver
}
