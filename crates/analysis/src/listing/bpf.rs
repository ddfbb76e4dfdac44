//! Lists a BPF program. Its hottest copy lends the instructions, and all are charged to them.

use std::sync::Arc;

use perfdata::extension::BpfProgram;
use rustc_hash::FxHashMap;
use symbols::bpf::function_code;
use symbols::disassemble::{Architecture, disassemble};

use super::lines::{self, Lines, Position};
use super::parts::{ListedFunction, ListedProgram, Listing, Sites};
use super::{source, submitted};
use crate::counts::Counted;
use crate::function::Function;
use crate::programs::{self, MapAccess};
use crate::{Cost, Notice, NoticeCode, Recording, Total};

/// The name of a map where the copies of a program use maps with different names.
const DIFFERS: &str = "[differs among copies]";

pub(super) fn fill(
    listing: &mut Listing,
    recording: &Recording,
    architecture: Architecture,
    sites: &Sites,
) {
    let name = listing.subject.owner.clone();
    let mut sampled = FxHashMap::<u32, Vec<(u64, Cost)>>::default();
    for (&location, &cost) in sites {
        let location = recording.location(location);
        if let Some(id) = location.module.program() {
            sampled.entry(id).or_default().push((location.instruction(), cost));
        }
    }
    let ids = copies(recording, &listing.subject);
    let heat = |id: &u32| {
        let costs = sampled.get(id).into_iter().flatten().map(|(_, cost)| *cost);
        (costs.sum::<Cost>().total().period, *id)
    };
    let shown = ids.iter().copied().max_by_key(heat);
    let Some(shown) = shown.and_then(|id| recording.names.bpf.program(id)).cloned() else {
        let way_out =
            match recording.names.bpf.programs().any(|it| it.withheld && *it.name == *name) {
                true => "it has no samples and is not the target's; record with -a",
                false => "record as root with `perfbee record --bpf-capture exact`",
            };
        let text = format!("the code of the BPF program {name} is not in the recording; {way_out}");
        return listing.notices.push(Notice::note(NoticeCode::NoCode, text));
    };
    let tail_calls = programs::tail_calls(recording, &ids);
    let (kind, is_exact) = (shown.kind_name(), !shown.submitted.is_empty());
    listing.program = Some(ListedProgram { kind, tag: shown.tag, ids, tail_calls, is_exact });
    if shown.lines.is_empty() {
        listing.notices.push(programs::no_btf(&[name.clone()].into()));
    }

    let names: Vec<_> =
        (0..shown.functions.len()).map(|at| function_name(recording, shown.id, at)).collect();
    let listed = if !is_exact {
        list(recording, architecture, &shown, &names)
    } else {
        let copies = sampled.keys().filter_map(|&id| recording.names.bpf.program(id));
        let mut counted: Vec<_> = copies.filter(|it| layout(it).eq(layout(&shown))).collect();
        // One that never ran has its zeros.
        counted.extend(sampled.is_empty().then_some(&shown));
        submitted::list(recording, &shown, &names, &counted)
    };
    let mut functions: Vec<(Arc<str>, Lines)> = names.into_iter().zip(listed).collect();
    let mut lines_only = Total::default();
    for (id, costs) in sampled {
        charge_copy(recording, &shown, id, &costs, &mut functions, &mut lines_only);
    }
    if lines_only.samples > 0 {
        let text = format!(
            "{} samples are in copies of {name} with other machine code; they count for their \
             lines, but for no instruction",
            lines_only.samples
        );
        listing.notices.push(Notice::note(NoticeCode::BpfCopiesDiffer, text));
    }
    listing.functions = functions.into_iter().map(|(name, lines)| lines.finish(name)).collect();
    listing.notices.extend(add_missing_text(listing.functions.as_mut(), &name));
}

/// BTF has the text of lines only if clang could open the source under the name that it stores.
fn add_missing_text(functions: &mut [ListedFunction], name: &str) -> Option<Notice> {
    let lines = functions.iter().flat_map(|function| &function.lines);
    if lines.filter(|line| line.line > Some(0)).any(|line| line.text.is_some()) {
        return None;
    }
    let files: Vec<_> = functions.iter_mut().flat_map(source::read_text).collect();
    let outcome = match files.iter().any(|(_, was_read)| *was_read) {
        true => "it is read from this machine's files, which may not be what ran".to_owned(),
        false => format!("run this in the folder that has its source, {}", files.first()?.0),
    };
    let text = format!("the BTF of {name} has line numbers but not their text; {outcome}");
    Some(Notice::note(NoticeCode::BpfNoText, text))
}

fn copies(recording: &Recording, subject: &Function) -> Vec<u32> {
    let saved = recording.names.bpf.programs().filter(|program| program.has_code());
    let mut ids: Vec<u32> = saved.map(|program| program.id).collect();
    ids.retain(|&id| Function::in_program(recording, id, 0) == *subject);
    ids.sort_unstable();
    ids
}

fn function_name(recording: &Recording, id: u32, index: usize) -> Arc<str> {
    Function::in_program(recording, id, index).label()
}

fn list(
    recording: &Recording,
    architecture: Architecture,
    program: &BpfProgram,
    names: &[Arc<str>],
) -> Vec<Lines> {
    let sites = programs::call_sites(recording, program.id).unwrap_or_default();
    let list_function = |(start, bytes): (u64, &[u8])| {
        let (mut listed, code) =
            (Lines::default(), start..start.saturating_add(bytes.len() as u64));
        for decoded in disassemble(architecture, start, bytes) {
            let mut instruction = lines::describe(&decoded, &code, |target| {
                let own = program.functions.iter().position(|function| function.address == target);
                own.map(|at| names[at].clone())
                    .or_else(|| programs::kernel_function(recording, target))
            });
            instruction.map = programs::access_at(recording, &sites, decoded.address)
                .or_else(|| MapAccess::inlined_at(recording, &sites, decoded.address));
            listed.add(&recording.names.bpf.source(program.id, decoded.address), instruction);
        }
        listed
    };
    function_code(program).map(list_function).collect()
}

fn charge_copy(
    recording: &Recording,
    shown: &BpfProgram,
    id: u32,
    costs: &[(u64, Cost)],
    functions: &mut Vec<(Arc<str>, Lines)>,
    lines_only: &mut Total,
) {
    let Some(copy) = recording.names.bpf.program(id).cloned() else { return };
    let alike = layout(&copy).eq(layout(shown));
    let sites = programs::call_sites(recording, id).unwrap_or_default();
    for &(address, cost) in costs {
        let offset = |index: usize| address.wrapping_sub(copy.functions[index].address);
        let index =
            (0..copy.functions.len()).find(|&at| offset(at) < copy.functions[at].len.into());
        let function = index.filter(|_| alike).and_then(|at| Some((at, functions.get_mut(at)?)));
        let slot = copy.index_at(address).map(|index| Position::Index(index as usize));
        let position = |at| slot.unwrap_or(Position::Offset(offset(at)));
        if let Some(instruction) = function.and_then(|(at, it)| it.1.charge(position(at), cost)) {
            if let Some(map) = &mut instruction.map
                && programs::access_at(recording, &sites, address).is_some_and(|own| own != *map)
            {
                (map.name, map.kind) = (DIFFERS.into(), None);
            }
            continue;
        }
        // The verifier removes the code that a copy's constants rule out, whole functions too.
        let name = function_name(recording, id, index.unwrap_or(0));
        let at = functions.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            functions.push((name, Lines::default()));
            functions.len() - 1
        });
        let counted = copy.index_at(address).and_then(|index| Counted::of(&copy, index as usize));
        let line = functions[at].1.charge_line(&recording.names.bpf.source(id, address), cost);
        if let Some(counted) = counted.filter(|_| line.line > Some(0)) {
            line.hits = Some(counted.line_hits.saturating_add(line.hits.unwrap_or(0)));
        }
        *lines_only += cost.total();
    }
}

/// What must be equal for an offset to mean the same instruction in two copies.
fn layout(program: &BpfProgram) -> impl Iterator<Item = (u64, u32)> {
    let offset = |address: u64| {
        let offsets = program.functions.iter().map(|it| address.wrapping_sub(it.address));
        offsets.min().unwrap_or(0)
    };
    let functions = program.functions.iter().map(|it| (u64::from(it.len), it.instruction));
    functions.chain(program.lines.iter().map(move |it| (offset(it.address), it.line_and_column)))
}
