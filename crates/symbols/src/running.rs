//! Facts of the machine that is reading, to prove that it is the one that recorded.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use binary::BuildId;

use crate::elf::Elf;
use crate::files::leading_hex;

pub fn is_host(name: &str) -> bool {
    fs::read_to_string("/proc/sys/kernel/hostname").is_ok_and(|own| own.trim_end() == name)
}

pub fn is_release(release: &str) -> bool {
    fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|own| own.trim_end() == release)
}

pub fn is_boot(id: &str) -> bool {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").is_ok_and(|own| own.trim_end() == id)
}

pub fn kernel_build_id() -> Option<Vec<u8>> {
    Some(BuildId::in_notes(&fs::read("/sys/kernel/notes").ok()?)?.to_vec())
}

pub fn module_build_id(name: &str) -> Option<Vec<u8>> {
    let notes = format!("/sys/module/{}/notes/.note.gnu.build-id", name.replace('/', "_"));
    Some(BuildId::in_notes(&fs::read(notes).ok()?)?.to_vec())
}

/// This process's own vDSO.
pub fn vdso() -> Option<Elf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let line = maps.split(|byte| *byte == b'\n').find(|line| line.ends_with(b" [vdso]"))?;
    let (start, rest) = leading_hex(line)?;
    let mut bytes = vec![0; leading_hex(rest.get(1..)?)?.0.checked_sub(start)? as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Elf::parse(bytes.into())
}

/// The pid that a process has in its own namespace.
pub fn inner_pid(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    pids.split_whitespace().last()?.parse().ok()
}
