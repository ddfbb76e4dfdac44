//! The same as `elf`, but its seeds are binaries with little more than a `.gopclntab`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| perfbee_fuzz::elf(data));
