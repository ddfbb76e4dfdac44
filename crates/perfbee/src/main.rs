//! The `perfbee` command: one module a subcommand.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

// Modules use only those above them. First come the tools.
mod csv;
mod output;
mod program_facts;
mod values;

mod destination;
mod events;
mod input;
mod object_flags;
mod perf_flags;
mod steering;

mod exact_file;

mod browser;

// The commands.
mod annotate;
mod archive;
mod buildid_cache;
mod doctor;
mod export;
mod latency;
mod list;
mod manual;
mod record;
mod report;
mod script;

// These share flags with `export` or `record`.
mod diff;
mod serve;
mod stat;
mod top;
mod verify;

// This shares its gate with `diff`.
mod bench;

const EXAMPLE: &str = "\
Example:
  perfbee record -g -- ./load-and-run-my-xdp
  perfbee report --sort prog
  perfbee annotate";

/// A Linux profiler for systems that run BPF
#[derive(Parser)]
#[command(name = "perfbee", version, after_help = EXAMPLE, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<record::Args>),
    Report(Box<report::Args>),
    Script(Box<script::Args>),
    Annotate(Box<annotate::Args>),
    Latency(Box<latency::Args>),
    Stat(Box<stat::Args>),
    Top(Box<top::Args>),
    Verify(Box<verify::Args>),
    Diff(Box<diff::Args>),
    Bench(Box<bench::Args>),
    Export(Box<export::Args>),
    Serve(Box<serve::Args>),
    List(Box<list::Args>),
    Archive(Box<archive::Args>),
    BuildidCache(Box<buildid_cache::Args>),
    Doctor(Box<doctor::Args>),
    #[command(hide = true)]
    Manual(Box<manual::Args>),
}

fn main() -> ExitCode {
    let cli = match perf_flags::parse::<Cli>() {
        Ok(cli) => cli,
        Err(error) => return perf_flags::refuse(&error),
    };
    let outcome = match cli.command {
        Command::Record(args) => record::run(*args),
        Command::Report(args) => report::run(*args),
        Command::Script(args) => script::run(*args),
        Command::Annotate(args) => annotate::run(*args),
        Command::Latency(args) => latency::run(*args),
        Command::Stat(args) => stat::run(*args),
        Command::Top(args) => top::run(*args),
        Command::Verify(args) => verify::run(*args),
        Command::Diff(args) => diff::run(*args),
        Command::Bench(args) => bench::run(*args),
        Command::Export(args) => export::run(*args),
        Command::Serve(args) => serve::run(*args),
        Command::List(args) => list::run(*args),
        Command::Archive(args) => archive::run(*args),
        Command::BuildidCache(args) => buildid_cache::run(*args),
        Command::Doctor(args) => doctor::run(*args),
        Command::Manual(args) => manual::run(*args),
    };
    outcome.unwrap_or_else(|error| output::fail(&error))
}
