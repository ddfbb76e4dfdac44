//! `record --overwrite`: writes the recorder's snapshots, on a thread so that sampling goes on.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail};
use capture::record::{Options, Output, Snapshot, Summary};

use super::tell_written;
use crate::destination::Destination;
use crate::output;
use crate::values::quantity;

const DEFAULT_BYTES: usize = 32 << 20;
const FEWEST_BYTES: usize = 4 << 10;
/// A file's name tells its time to this precision.
const NAME_STEP: Duration = Duration::from_millis(10);

pub struct Saver(JoinHandle<anyhow::Result<Summary>>);

pub fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = quantity::bytes(text, 1).filter(|&bytes| bytes >= FEWEST_BYTES);
    bytes.ok_or("expected a size of at least 4K, such as 64M")
}

pub fn start(
    path: &Path,
    size: Option<usize>,
    options: &Options,
    quiet: bool,
    stamps_last: bool,
) -> anyhow::Result<(Output, Saver)> {
    let destination = Destination::of_recording(path)?;
    if !destination.is_file() {
        bail!("--overwrite writes files, and {} is none: use -o FILE", path.display());
    }
    // Finds out now what would otherwise fail when it matters.
    destination.start_recording()?;
    // As in perf, the buffers that -m asks for are what is kept.
    let cpus = capture::sys::cpus::online()?.len();
    let bytes = size.or(options.ring_bytes.map(|ring| ring * cpus)).unwrap_or(DEFAULT_BYTES);
    let (snapshots, received) = mpsc::sync_channel(0);
    let path = path.to_owned();
    let thread = std::thread::Builder::new().name("perfbee-save".into());
    let thread = thread.spawn(move || save_all(&received, &path, quiet, stamps_last))?;
    Ok((Output::Recent { bytes, snapshots }, Saver(thread)))
}

impl Saver {
    /// Waits until the last snapshot is written.
    pub fn finish(self) -> anyhow::Result<Summary> {
        self.0.join().unwrap_or_else(|_| Err(anyhow!("the thread that writes the file failed")))
    }
}

fn save_all(
    snapshots: &Receiver<Snapshot>,
    path: &Path,
    quiet: bool,
    stamps_last: bool,
) -> anyhow::Result<Summary> {
    loop {
        let snapshot = snapshots.recv()?;
        let stamped = unused_name(path);
        if snapshot.is_last {
            let path = if stamps_last { &stamped } else { path };
            let summary = save(snapshot, path)?;
            if stamps_last && !quiet {
                tell_written(&summary, path);
            }
            return Ok(summary);
        }
        match save(snapshot, &stamped) {
            Ok(_) if quiet => {}
            Ok(summary) => tell_written(&summary, &stamped),
            Err(error) => output::warn(format!("{error:#}; the recording goes on")),
        }
    }
}

fn save(snapshot: Snapshot, path: &Path) -> anyhow::Result<Summary> {
    let context = || format!("cannot write {}", path.display());
    let destination = Destination::of_recording(path)?;
    let (file, pending) = destination.start_recording()?;
    let summary = snapshot.write(file).with_context(context)?;
    pending.commit()?;
    Ok(summary)
}

pub fn unused_name(path: &Path) -> PathBuf {
    let mut time = UNIX_EPOCH.elapsed().unwrap_or_default();
    loop {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{}", timestamp(time)));
        if std::fs::symlink_metadata(&name).is_err() {
            return name.into();
        }
        time += NAME_STEP;
    }
}

/// The date and time in UTC down to hundredths of a second, as digits only.
fn timestamp(since_epoch: Duration) -> String {
    let (mut day, second) = (since_epoch.as_secs() / 86400, since_epoch.as_secs() % 86400);
    let (mut year, mut month) = (1970, 1);
    loop {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = match month {
            2 => 28 + u64::from(leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < length {
            break;
        }
        day -= length;
        (year, month) = (year + month / 12, month % 12 + 1);
    }
    let hundredths = u64::from(since_epoch.subsec_millis() / 10);
    let parts = [month, day + 1, second / 3600, second / 60 % 60, second % 60, hundredths];
    format!("{year}{}", parts.map(|part| format!("{part:02}")).concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_follow_the_calendar() {
        assert_eq!(timestamp(Duration::ZERO), "1970010100000000");
        assert_eq!(timestamp(Duration::from_millis(1_709_251_199_987)), "2024022923595998");
        assert_eq!(timestamp(Duration::from_secs(1_735_689_600)), "2025010100000000");
    }
}
