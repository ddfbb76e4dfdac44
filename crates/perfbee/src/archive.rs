//! `perfbee archive`.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::{Options, Replay};
use anyhow::{Context, Result, ensure};
use symbols::SearchOptions;
use symbols::archive::{self, Archive};

use crate::destination::{Destination, shown};
use crate::{input, output};

const EXAMPLE: &str = "\
Example:
  perfbee archive
  perfbee report -i perf.data.tar";

/// Put a recording and the binaries that it needs into one file, which -i opens on any machine
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The recording [default: perf.data]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same, as other commands name it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// The archive, or `-` for standard output [default: FILE.tar]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Look for binaries under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Put in these kernel symbols, a copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Put in the kernel's image, for its lines and code
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { file, input, output, symfs, kallsyms, vmlinux } = args;
    let path = file.or(input).unwrap_or_else(|| "perf.data".into());
    let cannot = || format!("cannot archive {}", path.display());
    let is_file = path != Path::new("-") && path.metadata().ok().is_none_or(|it| it.is_file());
    ensure!(is_file, "{}: it is not a plain file; save the recording to one", cannot());
    ensure!(!matches!(Archive::open(&path), Ok(Some(_))), "{}: it is an archive already", cannot());
    let search = SearchOptions { symfs, kallsyms, vmlinux, ..SearchOptions::default() };
    let mut replay = Replay::open(&path, &Options { search, ..Options::default() })?;
    let file = File::open(&path).with_context(cannot)?;
    let output = output.unwrap_or_else(|| path.with_added_extension("tar"));
    let destination = Destination::new(&output, &[&path])?;
    ensure!(
        !destination.is_terminal(),
        "an archive is binary: pipe it to a command, or use -o FILE"
    );

    replay.merge_unmapped();
    input::run(&mut replay, |replay| replay.step(|_, _| ()))?;
    let recording = replay.recording();
    // A file is looked for when one of its addresses is first named.
    recording.ids.locations().for_each(|(location, _)| _ = recording.symbol(location));
    let (members, mut count) = (recording.names.symbolizer.archive_members(), 0);
    destination.write(|out| {
        if destination.is_file() {
            // As private as the recording. Some file systems have no modes.
            let _ = out.get_ref().set_permissions(Permissions::from_mode(0o600));
        }
        archive::write(out, &file, &members).map(|written| count = written)
    })?;
    let mut lacking = recording.names.symbolizer.notices();
    lacking.retain(|notice| notice.warning);
    lacking.iter().for_each(|notice| output::warn(&notice.text));
    output::note(format!("wrote {} and {count} files to {}", path.display(), shown(&output)));
    Ok(ExitCode::SUCCESS)
}
