//! The files that a recording's addresses are looked up in.

use perfdata::Features;
use perfdata::extension::{KernelSymbol, MachineRecord};
use perfdata::features::Clock;
use perfdata::record::Mmap;
use symbols::{ImageId, SearchOptions, Symbolizer};
use unwind::{Code, Piece, Registers, Thread};

use crate::{put, search};

const PID: u32 = 1;
const MOST_LOOKUPS: usize = 64;
const CLOCK_MONOTONIC: u32 = 1;
const USER_START: u64 = 1 << 40;
const STACK_START: u64 = 1 << 44;

fn symbolizer(options: SearchOptions, arch: &str) -> Option<Symbolizer> {
    let features = Features {
        hostname: Some("another machine".into()),
        arch: Some(arch.into()),
        clock: Some(Clock { clockid: CLOCK_MONOTONIC, unix_ns: 0, clock_ns: 0 }),
        ..Features::default()
    };
    Symbolizer::new(options, &features).ok()
}

fn mapping(path: &str, start: u64, len: u64) -> Mmap<'_> {
    Mmap { pid: PID, path: path.as_bytes(), start, len, ..Mmap::default() }
}

fn look_up(symbolizer: &mut Symbolizer, image: ImageId, offset: u64) {
    symbolizer.source(image, offset);
    if let Some(symbol) = symbolizer.symbol(image, offset) {
        assert!(
            offset.wrapping_sub(symbol.start) < symbol.len,
            "{offset:#x} is not in {symbol:x?}"
        );
        symbolizer.code(image, symbol.start, symbol.len);
    }
}

/// The number at the start of each line, and the one after it.
fn addresses_in(text: &[u8]) -> Vec<u64> {
    let text = String::from_utf8_lossy(text);
    let number =
        |line: &str| u64::from_str_radix(line.split(' ').next()?.trim_start_matches("0x"), 16).ok();
    let numbers =
        text.lines().filter_map(number).flat_map(|number| [number, number.wrapping_add(1)]);
    numbers.take(MOST_LOOKUPS).collect()
}

/// A binary: its symbols, stubs, Go table, DWARF and unwind tables.
pub fn elf(data: &[u8]) {
    const ARM64: u8 = 183;
    put("/app", data);
    let is_arm = data.get(18) == Some(&ARM64);
    let mut symbolizer = symbolizer(search(), if is_arm { "aarch64" } else { "x86_64" }).unwrap();
    let len = data.len() as u64;
    let image = symbolizer.image(&mapping("/app", USER_START, len));
    // Every word of the stack returns into the file.
    let offsets = (0..len).step_by((data.len() / (4 * MOST_LOOKUPS)) | 1);
    let stack: Vec<u8> =
        offsets.clone().flat_map(|offset| (USER_START + offset).to_le_bytes()).collect();
    let (arch, stack) =
        (symbolizer.architecture().unwrap(), &[Piece { start: STACK_START, bytes: &stack }]);
    for offset in offsets {
        look_up(&mut symbolizer, image, offset);
        let mut registers = [STACK_START; 33];
        registers[if is_arm { 32 } else { 8 }] = USER_START + offset;
        let registers = Registers::new(arch, (1 << 33) - 1, registers.into_iter());
        let code_at = |address: u64, is_return| match address.wrapping_sub(USER_START) {
            offset if offset < len => symbolizer.unwind_info(image, offset, is_return),
            _ => Code::Unmapped,
        };
        let thread = Thread { registers, stack, frame_pointer_chain: &[] };
        unwind::unwind(&thread, MOST_LOOKUPS, code_at, &mut Vec::new());
    }
    symbolizer.notices();
}

/// A `perf-PID.map`, or a jitdump.
pub fn jit(data: &[u8]) {
    put("/tmp/perf-1.map", data);
    put("/jit-1.dump", data);
    let mut symbolizer = symbolizer(search(), "x86_64").unwrap();
    symbolizer.jits.mapped(&mapping("/jit-1.dump", USER_START, 4096), 0);
    // In a jitdump a function's address is written twice, and may be at any alignment.
    let pairs = data.windows(16).filter(|pair| pair[..8] == pair[8..] && pair[..8] != [0; 8]);
    let dumped =
        pairs.filter_map(|pair| Some(u64::from_le_bytes(*pair.first_chunk()?))).take(MOST_LOOKUPS);
    for address in dumped.chain(addresses_in(data)) {
        let at = symbols::JitAddress { pid: PID, address, time: u64::MAX, is_shared: false };
        if let Some((image, _, offset)) = symbolizer.jit_code(at, Some("node")) {
            look_up(&mut symbolizer, image, offset);
        }
    }
    symbolizer.notices();
}

pub fn kallsyms(data: &[u8]) {
    const TEXT: u64 = 0xffff_ffff_8100_0000;
    const MODULE: u64 = 0xffff_ffff_c000_0000;
    let options = SearchOptions { kallsyms: Some(put("/kallsyms", data)), ..search() };
    let Some(mut symbolizer) = symbolizer(options, "x86_64") else { return };
    for (path, start) in [("[kernel.kallsyms]_text", TEXT), ("[veth]", MODULE)] {
        let image = symbolizer.image(&Mmap {
            in_kernel: true,
            offset: start,
            ..mapping(path, start, 1 << 24)
        });
        addresses_in(data).into_iter().for_each(|address| look_up(&mut symbolizer, image, address));
    }
    symbolizer.notices();
}

/// A mangled name.
pub fn demangle(data: &[u8]) {
    let symbol = KernelSymbol {
        name: String::from_utf8_lossy(data).into(),
        len: 1,
        ..KernelSymbol::default()
    };
    let mut symbolizer = Symbolizer::new(SearchOptions::default(), &Features::default()).unwrap();
    symbolizer.add_machine_record(&MachineRecord::KernelSymbols(vec![symbol]));
    let kernel = symbolizer.kernel_image();
    symbolizer.symbol(kernel, 0).unwrap();
}
