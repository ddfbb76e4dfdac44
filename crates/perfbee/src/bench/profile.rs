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

impl Recordings {
    pub fn take(bench: &mut Bench, duration: Duration) -> Result<Self> {
        let sides = bench.tallies().len();
        let record = |side| {
            let file = File::from(memfd_create("recording", MemfdFlags::CLOEXEC)?);
            bench.profile(side, duration, &file)?;
            Ok(file)
        };
        (0..sides).map(record).collect::<Result<_>>().map(Self)
    }

    pub fn add_lines(&self, outcome: &mut Outcome) -> Result<()> {
        for (side, file) in outcome.sides.iter_mut().zip(&self.0) {
            let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
            let replay = Replay::open(&path, &Options::default())?;
            let (replay, profile) = input::profile(replay, Profile::new(Filter::default()))?;
            side.lines = ProgramLines::new(&replay.recording(), &profile);
        }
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
