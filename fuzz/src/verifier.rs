//! The verifier's log, with the program that it is about.

use analysis::verifier::{Findings, Rejection, Summary, Walk};
use perfdata::bpf_code::{self, Submitted};
use perfdata::exact::{Exact, ExactRecording};
use symbols::bpf::BpfImages;

/// The first line has the instructions in hexadecimal, and the rest is the log.
pub fn verifier_log(data: &[u8]) {
    let (code, log) = data.split_at(data.iter().position(|&it| it == b'\n').unwrap_or(0));
    let digit = |byte: u8| (byte as char).to_digit(16).unwrap_or(byte.into()) as u8;
    let code: Vec<u8> = code.chunks_exact(2).map(|it| digit(it[0]) << 4 | digit(it[1])).collect();
    let program = Submitted { instructions: bpf_code::decode(&code), ..Submitted::default() };

    let walk = Walk::read(&program, log).unwrap();
    let mut recording = ExactRecording::new(Exact::Walked);
    let (id, mut total) = (recording.add_program(&program, 1, "loader"), 0);
    for (stack, count) in walk.stacks() {
        recording.add(&stack.map(|at| (id, at)).collect::<Vec<_>>(), count);
        total += count;
    }
    assert_eq!(total, walk.total());
    assert!(total <= log.iter().filter(|&&byte| byte == b'\n').count() as u64 + 1);

    let images = BpfImages::complete(&mut recording, &[]);
    let findings = Findings { images: &images, id, program: &program, walk: &walk };
    let _ = (findings.lines(10), findings.branches(10), findings.loops(), findings.path());
    let summary = Summary::parse(log).unwrap_or_default();
    summary.stack_depth(&program, walk.walked());
    Rejection::find(&program, &summary, &walk).at.map(|at| findings.callers(at));
    recording.records();
}
