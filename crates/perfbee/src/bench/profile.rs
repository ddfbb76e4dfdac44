//! The recordings that tell each line's share of the time.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use analysis::diff::ProgramLines;
use analysis::{Filter, Options, Profile, Replay};
use anyhow::{Result, ensure};
use capture::bench::Bench;
use capture::record::machine_features;
use perfdata::Writer;
use perfdata::exact::ExactRecording;
use rustix::fs::{MemfdFlags, memfd_create};

use super::outcome::Outcome;
use crate::destination::Destination;
use crate::input;

/// One for each object, in memory.
pub struct Recordings(Vec<File>);

pub fn destination(path: &Path, inputs: &[&Path]) -> Result<Destination> {
    let is_input = |input: &&Path| {
        path.canonicalize().is_ok_and(|it| input.canonicalize().is_ok_and(|input| input == it))
    };
    ensure!(!inputs.iter().any(is_input), "cannot write {}: it is being read", path.display());
    let destination = Destination::of_recording(path)?;
    ensure!(destination.is_file(), "-o needs a regular file, and {} is none", path.display());
    Destination::new(path, &[])?;
    Ok(destination)
}

fn in_memory() -> Result<File> {
    Ok(memfd_create("recording", MemfdFlags::CLOEXEC)?.into())
}

impl Recordings {
    pub fn take(bench: &mut Bench, duration: Duration) -> Result<Self> {
        let sides = bench.tallies().len();
        let record = |side| {
            let file = in_memory()?;
            bench.profile(side, duration, &file)?;
            Ok(file)
        };
        (0..sides).map(record).collect::<Result<_>>().map(Self)
    }

    pub fn of_counts(recordings: &[ExactRecording]) -> Result<Self> {
        let write = |recording: &ExactRecording| {
            let (file, features) = (in_memory()?, machine_features());
            recording.write(|events, it| Writer::file(file.try_clone()?, events, it), &features)?;
            Ok(file)
        };
        recordings.iter().map(write).collect::<Result<_>>().map(Self)
    }

    pub fn lines(&self) -> Result<Vec<ProgramLines>> {
        let read = |file: &File| {
            let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
            let replay = Replay::open(&path, &Options::default())?;
            let (replay, profile) = input::profile(replay, Profile::new(Filter::default()))?;
            Ok(ProgramLines::new(&replay.recording(), &profile))
        };
        self.0.iter().map(read).collect()
    }

    pub fn add_lines(&self, outcome: &mut Outcome) -> Result<()> {
        outcome.sides.iter_mut().zip(self.lines()?).for_each(|(side, lines)| side.lines = lines);
        if let Some(side) = outcome.sides.iter().find(|side| side.lines.lines.is_empty()) {
            outcome.lacks_lines(match side.lines.total.samples {
                0 => format!("no sample fell in {}; raise --duration", side.program),
                _ => format!("{} has none; build it with -g", side.object),
            });
        }
        Ok(())
    }

    /// As with `record`, each makes the one before it FILE.old.
    pub fn save(&self, destination: &Destination) -> Result<()> {
        let mut pending = Vec::new();
        for mut recording in &self.0 {
            let (mut file, draft) = destination.start_recording()?;
            recording.rewind()?;
            io::copy(&mut recording, &mut file)?;
            pending.push(draft);
        }
        pending.into_iter().try_for_each(|draft| draft.commit())
    }
}
