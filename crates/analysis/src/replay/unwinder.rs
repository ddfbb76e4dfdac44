//! Hands a sample to the unwinder, with the code that its process had mapped.

use perfdata::{Attr, Sample, limits};
use symbols::Symbolizer;
use unwind::{Architecture, Code, End, Frame, Piece, Registers, Thread};

use super::mappings::Mappings;

pub(super) const ABI_64: u64 = 2;
const LINK_REGISTER: u32 = 30;

pub(super) struct Unwinder<'a> {
    pub symbolizer: &'a Symbolizer,
    pub mappings: &'a Mappings,
    pub sample: &'a Sample<'a>,
    pub attr: &'a Attr,
}

impl Unwinder<'_> {
    /// Appends the user's frames. A 32-bit process gives only the first.
    pub fn unwind(&self, frame_pointer_chain: &[u64], out: &mut Vec<Frame>) -> End {
        let Self { symbolizer, sample, attr, .. } = self;
        let Some(arch) = symbolizer.architecture() else { return End::NoStack };
        let registers = Registers::new(arch, attr.sample_regs_user, sample.user_regs.iter());
        if sample.regs_abi != ABI_64 {
            out.extend(registers.ip().map(|address| Frame { address, stack_pointer: None }));
            return End::NoStack;
        }
        let copy = registers.stack_pointer().map(|start| Piece { start, bytes: sample.user_stack });
        let thread = Thread { registers, stack: copy.as_slice(), frame_pointer_chain };
        unwind::unwind(
            &thread,
            limits::STACK_DEPTH,
            |at, is_return| self.code_at(at, is_return),
            out,
        )
    }

    /// The return address of the code at the user's `ip`, if a chain of frame pointers lacks it and
    /// a register of the sample has it.
    pub fn caller_of_frameless(&self, ip: u64) -> Option<u64> {
        let is_arm64 = self.symbolizer.architecture()? == Architecture::Arm64;
        (is_arm64 && self.sample.regs_abi == ABI_64).then_some(())?;
        let value = self.sample.user_register(self.attr, LINK_REGISTER)?;
        unwind::link_register(ip, value, |at, is_return| self.code_at(at, is_return))
    }

    #[inline]
    fn code_at(&self, address: u64, is_return: bool) -> Code<'_> {
        let Some(mapping) = self.mappings.find(address) else { return Code::Unmapped };
        let in_file =
            |image| self.symbolizer.unwind_info(image, mapping.offset_of(address), is_return);
        match (mapping.target.module.image.map(in_file), mapping.target.jit) {
            (None | Some(Code::Missing), Some(_)) => {
                self.symbolizer.jit_unwind_info(self.sample.pid, address, self.sample.time)
            }
            (code, _) => code.unwrap_or(Code::Unmapped),
        }
    }
}
