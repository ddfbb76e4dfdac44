//! Verifies each program of object files by itself.

use analysis::{Notice, NoticeCode};
use anyhow::{Result, bail};
use capture::object::{Code, Declared, Log, ObjectFile};
use perfdata::bpf_code::{self, FuncInfo, LineInfo, Submitted};

use super::measure::{Plan, measure};
use super::results::{Origin, Results};

pub fn verify(
    files: &[ObjectFile],
    chosen: Vec<Vec<&Declared>>,
    plan: Plan,
    results: &mut Results,
) -> Result<()> {
    for (file, programs) in files.iter().zip(chosen) {
        if file.programs().is_empty() {
            let text = format!("{} has no programs", file.path().display());
            results.notices.push(Notice::warning(NoticeCode::NotVerified, text));
        }
        for Declared { name, .. } in programs {
            let measured = measure(plan, |level, buffer| {
                let attempt = file.load_alone(name, Log { level, buffer });
                let attempt = attempt.map_err(|cause| cause.to_string())?;
                Ok((submitted(attempt.code), attempt.outcome.map(drop)))
            });
            results.add(name, Origin::Object(file.path().into()), measured);
        }
    }
    // One cause for all, such as a lack of privileges, is said once.
    match &results.unverified[..] {
        [first, others @ ..]
            if results.verified.is_empty() && others.iter().all(|it| it.reason == first.reason) =>
        {
            bail!("{}", first.reason)
        }
        _ => Ok(()),
    }
}

fn submitted(code: Code) -> Submitted {
    let functions = code.functions.iter();
    let lines = code.lines.iter().map(|it| LineInfo {
        instruction: it.insn_off,
        file: it.file_name_off,
        text: it.line_off,
        line_and_column: it.line_col,
    });
    Submitted {
        kind: code.kind,
        instructions: bpf_code::decode(&code.instructions),
        functions: functions
            .map(|it| FuncInfo { instruction: it.insn_off, type_id: it.type_id })
            .collect(),
        lines: lines.collect(),
        name: code.name,
        btf: code.btf,
    }
}
