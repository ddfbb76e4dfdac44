//! BPF instructions as the kernel returns them after verification.

use perfdata::bpf_code::Instruction;
use perfdata::extension::BpfProgram;

/// The first instruction of the program's own function that is called at index `at`.
pub(super) fn callee(program: &BpfProgram, code: &[Instruction], at: usize) -> Option<usize> {
    // One field holds the distance and the other the function's index. Kernels differ in which.
    let (offset, immediate) = (i32::from(code[at].offset), code[at].immediate);
    let reading = |(distance, index): (i32, i32)| {
        let function = program.functions.get(usize::try_from(index).ok().filter(|&it| it > 0)?)?;
        if program.btf_id != 0 {
            let start = function.instruction as usize;
            // In a long program the distance is cut to 16 bits.
            return (start.wrapping_sub(at + 1) as i16 == distance as i16).then_some(start);
        }
        let start = (at + 1).checked_add_signed(distance as isize)?;
        (!code.get(start.checked_sub(1)?)?.falls_through()).then_some(start)
    };
    match (reading((offset, immediate)), reading((immediate, offset))) {
        (Some(one), Some(other)) if one != other => None,
        (one, other) => one.or(other).filter(|&start| start < code.len()),
    }
}
