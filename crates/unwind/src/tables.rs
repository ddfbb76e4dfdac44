//! All that one binary says about unwinding. Each table is read when it is first needed.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::architecture::Architecture;
use crate::bytes::Bytes;
use crate::cache::Cache;
use crate::dwarf::FrameTable;
use crate::elf::Elf;
use crate::go::GoTable;
use crate::rule::{Arrival, Code, RowKind, Rule, Step};
use crate::scan::Scanner;
use crate::stubs;

pub struct Tables {
    elf: Elf,
    eh_frame: OnceLock<Option<FrameTable>>,
    debug_frame: OnceLock<Option<FrameTable>>,
    go: OnceLock<Option<GoTable>>,
    cache: Cache,
}

fn key(offset: u64, is_return: bool) -> u64 {
    offset.saturating_mul(2) | u64::from(is_return)
}

impl Tables {
    /// `None` if the bytes are no ELF file. It reads only the headers.
    pub fn parse(file: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Option<Self> {
        let elf = Elf::parse(Bytes::new(file))?;
        let (eh_frame, debug_frame, go) = Default::default();
        Some(Self { cache: Cache::new(elf.code_len()), elf, eh_frame, debug_frame, go })
    }

    pub fn eh_frame(&self) -> Option<&FrameTable> {
        self.eh_frame.get_or_init(|| FrameTable::eh_frame(&self.elf)).as_ref()
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::find(&self.elf)).as_ref()
    }

    /// The code at this offset in the file. With `is_return`, that is the last byte before a
    /// return address.
    #[inline]
    pub fn code_at(&self, offset: u64, is_return: bool) -> Code<'_> {
        self.cached(offset, is_return)
            .unwrap_or_else(|| self.find(offset, is_return, || None::<Vec<u8>>))
    }

    /// The first half of [`Tables::code_at`], which reads nothing of the file.
    #[inline]
    pub fn cached(&self, offset: u64, is_return: bool) -> Option<Code<'_>> {
        self.cache.get(key(offset, is_return)).map(Code::InBinary)
    }

    /// The second half. It asks for the `debug_file` once, if it needs a `.debug_frame` and has none.
    pub fn find<File: Deref<Target = [u8]> + Send + Sync + 'static>(
        &self,
        offset: u64,
        is_return: bool,
        debug_file: impl Fn() -> Option<File>,
    ) -> Code<'_> {
        let debug_frame = || {
            let read = || {
                let in_debug_file = || Elf::parse(Bytes::new(debug_file()?))?.debug_frame();
                Some(FrameTable::read(
                    self.elf.debug_frame().or_else(in_debug_file)?,
                    None,
                    &self.elf,
                ))
            };
            self.debug_frame.get_or_init(read).as_ref()
        };
        let place = self.elf.arch.zip(self.elf.address_of(offset));
        match place.and_then(|(arch, address)| self.rule(arch, address, is_return, &debug_frame)) {
            Some(rule) => Code::InBinary(self.cache.insert(key(offset, is_return), rule)),
            None => Code::Missing,
        }
    }

    fn rule<'a>(
        &'a self,
        arch: Architecture,
        address: u64,
        is_return: bool,
        debug_frame: &dyn Fn() -> Option<&'a FrameTable>,
    ) -> Option<Rule> {
        let (code, inside) = self.elf.around(address)?;
        // `at` is the instruction that runs next.
        let (at, base) = (inside + usize::from(is_return), address.wrapping_sub(inside as u64));
        let starts_function = |at: usize| {
            let address = base.wrapping_add(at as u64);
            self.eh_frame().is_some_and(|table| table.last_start(address) == Some(address))
        };
        if let Some(row) = stubs::signal_return(arch, code, at, is_return) {
            return Some(Rule { step: Step::Row(row), arrival: Arrival::Planted });
        }
        let follows_call = stubs::follows_call(arch, code, at);
        // `makecontext` and its like have a fiber's first function return to the start of another.
        if is_return && !follows_call && starts_function(at) {
            let step = self.eh_frame()?.step(arch, address.wrapping_add(1));
            let signal = step.filter(|step| step.kind() == Some(RowKind::Signal));
            return Some(Rule { step: signal.unwrap_or(Step::Entry), arrival: Arrival::Planted });
        }
        let scanner = Scanner { arch, code, starts_function: &starts_function };
        let entry = self.elf.entry.wrapping_sub(base) as usize;
        let in_eh_frame = |address| self.eh_frame()?.step(arch, address);
        // The table of `_start` may call it the first function only after an `endbr64` or a `bti`.
        let started = (at == entry).then(|| in_eh_frame(address.wrapping_add(4))).flatten();
        let step = (started.filter(|step| *step == Step::Entry))
            .or_else(|| in_eh_frame(address))
            .or_else(|| self.elf.in_plt(address).then(|| Step::Row(stubs::in_plt(arch, code, at))))
            .or_else(|| {
                self.go()?.function(address)?.step(arch, address, is_return, &code[inside..])
            })
            .or_else(|| debug_frame()?.step(arch, address))
            .or_else(|| scanner.row(at, is_return).map(Step::Row))
            .or_else(|| (entry != 0 && scanner.is_entry_code(entry, at)).then_some(Step::Entry))
            .unwrap_or(Step::FramePointer);
        let arrival = match &step {
            _ if step.kind() == Some(RowKind::Signal) => Arrival::Planted,
            // A goroutine's first function returns into the middle of `goexit`.
            Step::Entry => Arrival::Call,
            _ if follows_call => Arrival::Call,
            _ => Arrival::Unexplained,
        };
        Some(Rule { step, arrival })
    }
}
