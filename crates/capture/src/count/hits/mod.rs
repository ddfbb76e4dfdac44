//! How often each source line ran, from how often each instruction did.
//!
//! A compiler splits a line into parts, which must count once, and copies it, by unrolling,
//! inlining and rotating, and copies must add up. A line's count is the greater of two bounds: the
//! sum over the copies of any one of its operations, and the sum over parts of which no pass
//! through the code can run two.

mod exclusive;
mod operation;

#[cfg(test)]
mod tests;

use std::ops::Range;

use perfdata::bpf_code::{Instruction, LineInfo, Submitted};
use perfdata::btf::Btf;
use perfdata::extension::BpfCounts;
use rustc_hash::{FxHashMap, FxHashSet};

use self::exclusive::Paths;
use self::operation::{Construct, Votes};
use super::flow::Flow;

const COLUMN_BITS: u32 = 10;

/// Instructions in a row that came from one place in the source.
struct Piece {
    range: Range<usize>,
    record: LineInfo,
}

fn line_of(record: &LineInfo) -> (u32, u32) {
    (record.file, record.line_and_column >> COLUMN_BITS)
}

/// An instruction without a place in the source gets no record from clang, and so seems to be of
/// the line before it, even of a branch that never runs. Where another line's way joins, this ends
/// that record with one of line 0, which stands for the compiler's own code.
pub fn end_lines_at_joins(flow: &Flow, lines: &[LineInfo]) -> Vec<LineInfo> {
    let line_at = |at: usize| {
        let after = lines.partition_point(|it| it.instruction as usize <= at);
        after.checked_sub(1).map(|index| line_of(&lines[index]))
    };
    let mut ended = Vec::with_capacity(lines.len());
    for Piece { range, record } in pieces(flow, lines) {
        let is_joined = |&at: &usize| {
            flow.is_entry[at]
                || flow.arrivals[at].iter().any(|it| line_at(it.from) != Some(line_of(&record)))
        };
        let join = flow.indices(range).skip(1).find(is_joined).filter(|_| line_of(&record).1 > 0);
        let (text, line_and_column) = (0, LineInfo::ADDED);
        let end = |at| LineInfo { instruction: at as u32, text, line_and_column, ..record };
        ended.extend([Some(record), join.map(end)].into_iter().flatten());
    }
    ended
}

fn pieces(flow: &Flow, lines: &[LineInfo]) -> impl Iterator<Item = Piece> {
    let len = flow.code.len();
    let ends = lines.iter().skip(1).map(|next| next.instruction as usize).chain([len]);
    let piece = move |(&record, end): (&LineInfo, usize)| Piece {
        range: record.instruction as usize..end.min(len),
        record,
    };
    lines.iter().zip(ends).map(piece).filter(|it| !it.range.is_empty())
}

/// By instruction. The count of a line in a function is at the first of its instructions that ran.
pub fn of_lines(flow: &Flow, program: &Submitted, counts: &BpfCounts) -> Vec<u64> {
    let mut hits = vec![0; flow.code.len()];
    let btf = Btf::parse(&program.btf).ok();
    let functions: FxHashSet<&[u8]> = btf.iter().flat_map(Btf::functions).map(|it| it.1).collect();
    let construct = |record: &LineInfo| {
        let column = (record.line_and_column % (1 << COLUMN_BITS)).checked_sub(1);
        let text = btf.and_then(|btf| btf.string(record.text)?.get(column? as usize..));
        Construct::at(text.unwrap_or_default(), |name| functions.contains(name))
    };
    let mut all = pieces(flow, &program.lines).peekable();
    for function in &flow.functions {
        let mut lines = FxHashMap::<_, Vec<Piece>>::default();
        while let Some(piece) = all.next_if(|it| it.range.start < function.end) {
            if line_of(&piece.record).1 > 0 {
                lines.entry(line_of(&piece.record)).or_default().push(piece);
            }
        }
        let mut paths = Paths::new(flow, function, counts);
        for pieces in lines.values() {
            let mut instructions = pieces.iter().flat_map(|it| flow.indices(it.range.clone()));
            let Some(first) = instructions.find(|&at| counts.executed[at] > 0) else { continue };
            let copies = sum_of_copies(flow, &counts.executed, pieces, construct);
            let parts = busiest_instructions(flow, &counts.executed, pieces);
            let could_add_up = parts.iter().fold(0, |sum, it| it.0.saturating_add(sum)) > copies;
            hits[first] =
                if could_add_up { copies.max(paths.exclusive_sum(parts)) } else { copies };
        }
    }
    hits
}

fn sum_of_copies(
    flow: &Flow,
    executed: &[u64],
    pieces: &[Piece],
    construct: impl Fn(&LineInfo) -> Construct,
) -> u64 {
    let mut columns = FxHashMap::<u32, Vec<&Piece>>::default();
    pieces.iter().for_each(|it| columns.entry(it.record.line_and_column).or_default().push(it));
    let of_column = |pieces: &Vec<&Piece>| {
        let code = pieces.iter().flat_map(|it| &flow.code[it.range.clone()]);
        let construct = construct(&pieces[0].record).given(code);
        let (mut votes, mut end) = (Votes::default(), 0);
        for piece in pieces {
            // Another line's arithmetic may move into the middle of a macro, but not its effects.
            let is_straight =
                |at: usize| !operation::has_effect(&flow.code[at]) && flow.arrivals[at].len() < 2;
            if construct != Construct::Macro || !(end..piece.range.start).all(is_straight) {
                votes.end_piece();
            }
            end = piece.range.end;
            let own = flow.indices(piece.range.clone());
            for at in own.filter(|&at| !operation::finds_element(flow.code, at)) {
                votes.add(construct, &flow.code[at], at, executed[at]);
            }
        }
        votes.most()
    };
    columns.values().map(of_column).max().unwrap_or(0)
}

/// One of each piece, with its count. A compiler puts moves wherever it likes, so they speak only
/// for a line that has nothing else.
fn busiest_instructions(flow: &Flow, executed: &[u64], pieces: &[Piece]) -> Vec<(u64, usize)> {
    let has_branch =
        |piece: &&Piece| flow.code[piece.range.clone()].iter().any(|it| it.is_branch());
    let tests: FxHashSet<u32> =
        pieces.iter().filter(has_branch).map(|it| it.record.line_and_column).collect();
    let busiest = |is_wanted: &dyn Fn(&Piece, &Instruction) -> bool| {
        let of_piece = |piece: &Piece| {
            let wanted =
                flow.indices(piece.range.clone()).filter(|&at| is_wanted(piece, &flow.code[at]));
            wanted.map(|at| (executed[at], at)).max()
        };
        pieces.iter().filter_map(of_piece).collect::<Vec<_>>()
    };
    let working = busiest(&|piece, it| {
        // Where the compiler knows a test's answer, a copy of it is a plain jump.
        let is_decided = !it.falls_through() && tests.contains(&piece.record.line_and_column);
        is_decided || !operation::only_moves(it)
    });
    if working.is_empty() { busiest(&|_, _| true) } else { working }
}
