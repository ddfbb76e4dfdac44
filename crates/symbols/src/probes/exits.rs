//! Every way in which a call of a function can end, but for exceptions and their like.

use std::ops::Range;

use super::code::{Code, Step, step};

/// As in `spans.bpf.c`. Older kernels take tens of milliseconds to remove each probe.
const MOST_RETURN_SITES: usize = 16;
const MOST_FOLLOWED_PARTS: usize = 16;
const MOST_PROBES: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Calls {
    pub is_go: bool,
    pub entries: Vec<u64>,
    pub returns: Vec<u64>,
    /// Jumps to an entry, which begin no new call.
    pub loops: Vec<u64>,
    /// Jumps that may be tail calls, and whose ends have no probes.
    pub tail_calls: Vec<u64>,
    /// Where those are known to return to, each with its distance in memory from its entry.
    pub return_sites: Vec<(u64, u64)>,
}

/// In addresses.
#[derive(Default)]
struct Exits {
    returns: Vec<u64>,
    loops: Vec<u64>,
    tail_calls: Vec<u64>,
}

pub fn find(code: &Code<'_>, functions: &[Range<u64>]) -> Result<Calls, String> {
    if functions.len() > MOST_PROBES / 2 {
        return Err(format!("{} functions have that name; give a fuller one", functions.len()));
    }
    let entries: Vec<_> = functions.iter().map(|function| code.entry(function)).collect();
    let mut exits = walk(code, functions, &entries, false)?;
    let mut return_sites = Vec::new();
    if !exits.tail_calls.is_empty() {
        // Probes in the function that it calls would cost each other caller of that too.
        match known_return_sites(code, functions, &entries) {
            Some(sites) => return_sites = sites,
            None => exits = walk(code, functions, &entries, true)?,
        }
    }
    let probes = entries.len() + exits.returns.len() + exits.loops.len() + exits.tail_calls.len();
    if probes > MOST_PROBES {
        return Err(format!("it would take {probes} probes; choose its caller"));
    }
    Ok(Calls {
        is_go: functions.iter().any(|function| code.is_go(function.start)),
        entries: code.offsets(entries),
        returns: code.offsets(exits.returns),
        loops: code.offsets(exits.loops),
        tail_calls: code.offsets(exits.tail_calls),
        return_sites,
    })
}

fn known_return_sites(
    code: &Code<'_>,
    functions: &[Range<u64>],
    entries: &[u64],
) -> Option<Vec<(u64, u64)>> {
    let mut sites = Vec::new();
    (functions.len() <= MOST_RETURN_SITES).then_some(())?;
    for (function, entry) in functions.iter().zip(entries) {
        for site in code.return_sites(function.start, MOST_RETURN_SITES - sites.len())? {
            sites.push((code.dso.elf.offset_of(site)?, site.wrapping_sub(*entry)));
        }
    }
    (!sites.is_empty()).then_some(sites)
}

/// Goes through the functions and their cold parts, and with `follows_tail_calls` those too.
fn walk(
    code: &Code<'_>,
    functions: &[Range<u64>],
    entries: &[u64],
    follows_tail_calls: bool,
) -> Result<Exits, String> {
    let (mut exits, mut parts, mut done) = (Exits::default(), functions.to_vec(), 0);
    let is_entry = |target| {
        functions.iter().zip(entries).any(|(it, &entry)| (it.start..=entry).contains(&target))
    };
    while let Some(part) = parts.get(done) {
        done += 1;
        for instruction in code.instructions(part) {
            let address = instruction.address;
            match step(&instruction) {
                Step::Return => exits.returns.push(address),
                Step::Jump(target) if is_entry(target) => exits.loops.push(address),
                Step::Jump(target) if !parts.iter().any(|part| part.contains(&target)) => {
                    let is_followed = !code.may_be_frameless(address)
                        || follows_tail_calls
                            && parts.len() < functions.len() + MOST_FOLLOWED_PARTS;
                    match code.function_at(target).filter(|_| is_followed) {
                        Some(part) => parts.push(part),
                        None => exits.tail_calls.push(address),
                    }
                }
                Step::ComputedJump if code.may_be_frameless(address) => {
                    exits.tail_calls.push(address);
                }
                Step::Unreadable => {
                    return Err(format!("it has `{}` at {address:#x}", instruction.text));
                }
                _ => {}
            }
        }
    }
    Ok(exits)
}
