//! `perfbee serve`, on loopback, with the privileges that its systemd unit grants.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use crate::support::{Running, Scratch, workload};

mod limits;
mod machine;
mod metrics;
mod pprof;
mod profiles;
mod server;
mod starting;

/// A workload that waits for lines, and answers with lines.
struct Workload {
    process: Running,
    answers: BufReader<ChildStdout>,
}

impl Workload {
    fn start(scratch: &Scratch, name: &str, args: &[&str]) -> Self {
        let mut command = scratch.command(workload(name));
        let mut process =
            Running::start(command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { answers: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    /// `service`, once it is ready for an order.
    fn service(scratch: &Scratch) -> Self {
        let mut service = Self::start(scratch, "service", &[]);
        service.order("fault 1");
        service
    }

    /// `three_lines`, once it is loaded. It runs until it is dropped.
    fn busy_program(scratch: &Scratch) -> Self {
        let mut program = Self::start(scratch, "bpf_run", &["three_lines", "600000"]);
        assert!(program.answer().starts_with("id "));
        program
    }

    fn pid(&self) -> String {
        self.process.pid()
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.answers.read_line(&mut line).unwrap(), 0, "the workload has ended");
        line.trim_end().to_owned()
    }

    fn order(&mut self, order: &str) -> String {
        let line = format!("{order}\n");
        self.process.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        self.answer()
    }
}

fn packaged(name: &str) -> String {
    let path = format!("{}/../../packaging/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}
