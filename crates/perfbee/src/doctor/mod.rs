//! `perfbee doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use capture::sys::Finding;
use perfdata::extension::Privilege;
use perfdata::text::printable;
use serde::Serialize;

const EXAMPLE: &str = "\
Examples:
  perfbee doctor
  perfbee doctor --json";

/// Try each feature on this machine, and say why any falls back or fails
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print libbpf's log too
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    version: &'static str,
    kernel: String,
    arch: String,
    privilege: Privilege,
    features: Vec<Finding>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    capture::sys::set_verbose(args.verbose);
    let system = rustix::system::uname();
    let diagnosis = Diagnosis {
        version: env!("CARGO_PKG_VERSION"),
        kernel: system.release().to_string_lossy().into_owned(),
        arch: system.machine().to_string_lossy().into_owned(),
        privilege: capture::sys::settings::privilege(),
        features: capture::doctor::findings(),
    };
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&diagnosis)?)?;
    } else {
        diagnosis.write_text(&mut out)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Diagnosis {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let privilege = match self.privilege {
            Privilege::None => "without privileges",
            Privilege::BpfPerfmon => "with CAP_BPF and CAP_PERFMON",
            Privilege::Admin => "with CAP_SYS_ADMIN",
        };
        let (version, kernel, arch) = (self.version, printable(&self.kernel), &self.arch);
        writeln!(out, "perfbee {version} on Linux {kernel} ({arch}), {privilege}\n")?;
        let width = self.features.iter().map(|finding| finding.feature.len()).max().unwrap_or(0);
        for Finding { feature, status, detail, fix } in &self.features {
            writeln!(out, "{feature:width$}  {:11}  {}", status.name(), printable(detail))?;
            if let Some(fix) = fix {
                writeln!(out, "{:width$}  {:11}  fix: {}", "", "", printable(fix))?;
            }
        }
        Ok(())
    }
}
