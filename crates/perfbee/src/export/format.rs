//! The table of formats. A new one is a module of the `export` crate, and a row here.

use std::io;
use std::path::Path;

use analysis::function::FramePolicy;
use analysis::path::Lanes;
use analysis::timeline::Timeline;
use analysis::{Profile, Selected};
use anyhow::{Context, Result};
use clap::builder::PossibleValue;

use crate::destination::Out;

#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    help: &'static str,
    endings: &'static [&'static str],
    pub default_output: &'static str,
    /// Unless a flag says otherwise.
    pub policy: FramePolicy,
    pub is_binary: bool,
    pub writer: Writer,
    /// For `--compact`.
    pub compact: Option<Writer>,
}

/// What a format is made from.
#[derive(Clone, Copy)]
pub enum Writer {
    /// Stacks of names.
    Tree(fn(&Selected, &mut Out) -> io::Result<()>),
    /// Stacks of addresses.
    Stacks(fn(&Selected, &mut Out) -> io::Result<()>),
    /// It is compressed if the output's name ends in `.gz`.
    Timeline(fn(&Selected, Timeline, &mut Out) -> io::Result<()>),
    /// Exact counts by source file.
    Coverage,
    /// Each thread's states and spans, whatever the view.
    Lanes(fn(&Lanes, &Profile, &mut Out) -> io::Result<()>),
    /// Every view and every event.
    Page,
}

/// The first is the default.
pub const FORMATS: &[Format] = &[
    Format {
        name: "html",
        help: "One page with a flame graph, tables and source (.html)",
        endings: &[".html", ".htm"],
        default_output: "perf.html",
        ..text(Writer::Page)
    },
    Format {
        name: "folded",
        help: "One line for each stack (.folded, .collapsed, .txt)",
        endings: &[".folded", ".collapsed", ".txt"],
        ..text(Writer::Tree(export::folded::write))
    },
    Format {
        name: "svg",
        help: "A flame graph as a picture (.svg)",
        endings: &[".svg"],
        default_output: "perf.svg",
        ..text(Writer::Tree(export::svg::write))
    },
    Format {
        name: "pprof",
        help: "For `go tool pprof`, Parca and Pyroscope (.pb.gz, .pprof)",
        endings: &[".pb.gz", ".pprof", ".pprof.gz"],
        default_output: "perf.pb.gz",
        policy: FramePolicy::InlineAll,
        is_binary: true,
        writer: Writer::Stacks(|it, out| export::pprof::write(it, None, out)),
        compact: Some(Writer::Stacks(|it, out| export::pprof::write_compact(it, None, out))),
    },
    Format {
        name: "firefox",
        help: "For the Firefox Profiler and `samply load` (.json, .json.gz)",
        endings: &[".json", ".json.gz"],
        default_output: "perf.json.gz",
        ..text(Writer::Timeline(export::firefox::write))
    },
    Format {
        name: "lcov",
        help: "The coverage of `record --bpf-count`, for genhtml (.info, .lcov)",
        endings: &[".info", ".lcov"],
        ..text(Writer::Coverage)
    },
    Format {
        name: "perfetto",
        help: "A timeline for ui.perfetto.dev: states, wake-ups and spans (.pftrace)",
        endings: &[".pftrace", ".perfetto-trace", ".perfetto"],
        default_output: "perf.pftrace",
        is_binary: true,
        ..text(Writer::Lanes(export::perfetto::write))
    },
];

const fn text(writer: Writer) -> Format {
    Format {
        name: "",
        help: "",
        endings: &[],
        default_output: "-",
        policy: FramePolicy::InlineBpf,
        is_binary: false,
        writer,
        compact: None,
    }
}

impl clap::ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let found = FORMATS.iter().find(|it| it.endings.iter().any(|end| name.ends_with(end)));
        found.copied().with_context(|| {
            format!("the name {} says no format: add --format {}", path.display(), names(|_| true))
        })
    }
}

/// Such as "html, folded or svg".
pub fn names(wanted: fn(&&Format) -> bool) -> String {
    let names: Vec<_> = FORMATS.iter().filter(wanted).map(|format| format.name).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}
