//! `record --switch-output`: the names of its files.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use capture::record::{Output, Summary, Switch};

use super::overwrite::unused_name;
use super::tell_written;
use crate::destination::{Destination, Pending};
use crate::output;
use crate::values::{quantity, text};

#[derive(clap::Args)]
#[group(id = "switching_flags")]
pub struct Args {
    /// Go on in a new file on SIGUSR2, after a size such as 100M, or after a time such as 30s. Each
    /// becomes FILE.TIMESTAMP
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "signal", value_parser = switch)]
    #[arg(conflicts_with = "bpf_count")]
    pub switch_output: Option<Switch>,

    /// Keep only the last N of those files
    #[arg(long, value_name = "N", requires = "switch_output", conflicts_with = "overwrite")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    switch_max_files: Option<u32>,
}

/// As in perf, `1m` is a minute and `1M` a megabyte.
fn switch(typed: &str) -> Result<Switch, &'static str> {
    let typed = text::trim(typed);
    let time = match typed.strip_suffix('d') {
        Some(days) => quantity::duration(days, 24 * quantity::HOUR),
        None => quantity::duration(typed, Default::default()),
    };
    let size = quantity::bytes(typed, 0).filter(|&bytes| bytes > 0 && time.is_none());
    let time = time.filter(|&time| time >= 10 * quantity::MILLISECOND).map(Switch::Every);
    let signal = (typed == "signal").then_some(Switch::OnRequest);
    let switch = signal.or(time).or(size.map(|bytes| Switch::Bytes(bytes as u64)));
    switch.ok_or("expected `signal`, a size such as 100M, or a time such as 30s, 5m, 1h or 1d")
}

struct Names {
    path: PathBuf,
    /// Stays in the folder that the first file went to.
    destination: Destination,
    written: VecDeque<PathBuf>,
    most: Option<u32>,
    quiet: bool,
}

impl Args {
    /// The file that is being written has the name `path`.
    pub fn start<'a>(
        &self,
        switch: Switch,
        (destination, path): (&'a Destination, &Path),
        quiet: bool,
    ) -> Result<(Output, Pending<'a>)> {
        let shown = path.display();
        ensure!(
            destination.is_file(),
            "--switch-output writes files, and {shown} is none: use -o FILE"
        );
        let (first, pending) = destination.start_recording()?;
        let (destination, most) = (Destination::of_recording(path)?, self.switch_max_files);
        let mut names =
            Names { path: path.into(), destination, written: VecDeque::new(), most, quiet };
        let files = Box::new(move |summary: &Summary, goes_on| {
            names.next(summary, goes_on).map_err(|error| io::Error::other(format!("{error:#}")))
        });
        Ok((Output::Series { first, files, switch }, pending))
    }
}

impl Names {
    fn next(&mut self, summary: &Summary, goes_on: bool) -> Result<Option<File>> {
        let stamped = unused_name(&self.path);
        self.destination.rename_to(&stamped)?;
        if !self.quiet {
            tell_written(summary, &stamped);
        }
        self.written.extend(self.most.map(|_| stamped));
        let is_over = self.most.is_some_and(|most| self.written.len() > most as usize);
        if let Some(oldest) = self.written.pop_front_if(|_| is_over)
            && let Err(error) = self.destination.remove_beside(&oldest)
            && error.kind() != io::ErrorKind::NotFound
        {
            output::warn(format!("cannot remove {}: {error}", oldest.display()));
        }
        if !goes_on {
            return Ok(None);
        }
        let (file, pending) = self.destination.start_recording()?;
        pending.commit().map(|()| Some(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_tells_a_time_from_a_size() {
        assert_eq!(switch("1m"), Ok(Switch::Every(60 * quantity::SECOND)));
        assert_eq!(switch("2d"), Ok(Switch::Every(48 * quantity::HOUR)));
        assert_eq!(switch(" 1M\n"), Ok(Switch::Bytes(1 << 20)));
        assert!(["100", "0s", "0K", "", "soon"].iter().all(|text| switch(text).is_err()));
    }
}
