//! Writes a recording of exact counts, which is whole before its first byte is written.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use perfdata::exact::ExactRecording;
use perfdata::{Features, Writer};

use crate::destination::{Destination, shown};

/// Refuses a place that cannot be written, before any time is spent.
pub fn check(destination: &Destination) -> Result<()> {
    ensure!(
        !destination.is_terminal(),
        "a recording is binary: pipe it to a command, or use -o FILE"
    );
    destination.is_file().then(|| destination.start_recording()).transpose().map(drop)
}

/// Returns its size.
pub fn save(
    recording: &ExactRecording,
    compression: Option<u32>,
    destination: &Destination,
    path: &Path,
) -> Result<u64> {
    let features = Features { compression, ..capture::record::machine_features() };
    let cannot = || format!("cannot write {}", shown(path));
    if !destination.is_file() {
        let pipe = destination.open_in_place(false)?;
        let start = |events, features: &_| Writer::pipe(pipe, events, features);
        return recording.write(start, &features).with_context(cannot);
    }
    let (file, pending) = destination.start_recording()?;
    let start = |events, features: &_| Writer::file(file, events, features);
    let size = recording.write(start, &features).with_context(cannot)?;
    pending.commit().map(|()| size)
}
