//! Tells whether a binary is CPython, and which. Only what stripping leaves is needed.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::super::elf::Elf;
use super::super::messages::PythonLayout;
use super::layout;

const LOOP: &str = "_PyEval_EvalFrameDefault";
/// The offset of `tp_basicsize`.
const TYPE_BASIC_SIZE: u64 = 32;
/// The layout of a version is settled from its first release candidate on.
const RELEASE_CANDIDATE: u8 = 0xc;
/// A function that the loop branches to this often is a part of it.
const BRANCHES_TO_A_PART: usize = 8;

pub struct Build {
    pub layout: PythonLayout,
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    /// The code of the evaluation loop.
    pub loops: Vec<Range<u64>>,
}

/// `None` if it is no CPython. The error says which it is, if its frames cannot be read.
pub fn recognize(elf: &mut Elf<'_>) -> Option<Result<Build, String>> {
    if elf.symbol("PyEval_EvalFrameEx").is_none() {
        // A program that has it built in need not export it.
        elf.has_section(".PyRuntime").then_some(())?;
        elf.use_all_symbols();
    }
    Some(build(elf))
}

fn build(elf: &Elf<'_>) -> Result<Build, String> {
    let has = |name| elf.symbol(name).is_some();
    let version = elf.symbol("Py_Version").and_then(|at| elf.word(at.start));
    let (major, minor) = match version.map(u64::to_le_bytes) {
        Some([level, _, minor, major, ..]) if level >> 4 < RELEASE_CANDIDATE => {
            return Err(format!("an alpha or beta release of Python {major}.{minor}"));
        }
        Some([_, _, minor, major, ..]) => (major, minor),
        // `Py_Version` came with 3.11, and each of these with the version beside it.
        None if has("PyIter_Send") && !has("PyType_GetName") => (3, 10),
        None if has("PyCMethod_New") && !has("PyIter_Send") => (3, 9),
        None if has("PyEval_EvalFrameEx") && !has("PyCMethod_New") => {
            return Err("a Python older than 3.9".into());
        }
        None => return Err("a Python without the symbols that tell its version".into()),
    };
    let unusual = || format!("an unusual build of Python {major}.{minor}");
    let runtime = elf.symbol("_PyRuntime").ok_or_else(unusual)?.start;
    let layout = layout::of(minor, |place| elf.word(runtime.checked_add(place)?));
    let layout = layout.filter(|_| major == 3).ok_or(format!("Python {major}.{minor}"))?;
    if layout.free_threaded != 0 {
        return Err(format!("a free-threaded build of Python {major}.{minor}"));
    }
    // Builds that trace references, and forks of CPython, have objects of other sizes.
    let size_of = |name| elf.word(elf.symbol(name)?.start.checked_add(TYPE_BASIC_SIZE)?);
    if size_of("PyCode_Type") != Some(layout.code_size.into()) {
        return Err(unusual());
    }
    let hot = elf.symbol(LOOP).ok_or_else(unusual)?;
    let mut loops = cold_parts(elf, &hot).unwrap_or_default();
    loops.push(hot);
    Ok(Build { layout, runtime, loops })
}

/// On x86-64, compilers move a function's rare paths elsewhere, and stripping takes their name.
fn cold_parts(elf: &Elf<'_>, hot: &Range<u64>) -> Option<Vec<Range<u64>>> {
    cfg!(target_arch = "x86_64").then_some(())?;
    let (code, starts) = (elf.bytes(hot.clone())?, elf.function_starts()?);
    let mut branches = FxHashMap::<usize, usize>::default();
    for (bytes, at) in code.windows(6).zip(hot.clone()) {
        let &[0x0f, 0x80..=0x8f, a, b, c, d] = bytes else { continue };
        let target = at.wrapping_add_signed(6 + i64::from(i32::from_le_bytes([a, b, c, d])));
        if !hot.contains(&target) {
            *branches.entry(starts.partition_point(|&start| start <= target)).or_default() += 1;
        }
    }
    let parts = branches.into_iter().filter(|&(_, count)| count >= BRANCHES_TO_A_PART);
    let extent =
        |(next, _): (usize, _)| Some(*starts.get(next.checked_sub(1)?)?..*starts.get(next)?);
    Some(parts.filter_map(extent).collect())
}
