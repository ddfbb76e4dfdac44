//! A copy of one `BPF_PROG_LOAD`, which we can make ourselves.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{
    self, CALL, FuncInfo, LOAD_CONSTANT, LineInfo, SLOT_BYTES, Submitted, callee, constant,
};

use super::jump_tables::{self, JumpTables};
use super::loader::Loader;
use crate::sys::{Plain, bpf};

/// Four times the instructions that a kernel takes, so that it can give its own verdict.
const MOST_RECORDS: u32 = 4_000_000;
const MOST_DESCRIPTORS: usize = 1 << 16;
const MOST_ATTRIBUTE_BYTES: u32 = 4096;
const MOST_LICENSE_BYTES: usize = 127;
/// Where among the attributes the kernel tells the length of its log.
pub(super) const LOG_LENGTH: usize = std::mem::offset_of!(Attributes, log_true_size);

/// The part of `union bpf_attr` for this command, as of Linux 6.18.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Attributes {
    prog_type: u32,
    insn_cnt: u32,
    insns: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log_buf: u64,
    kern_version: u32,
    prog_flags: u32,
    prog_name: [u8; 16],
    prog_ifindex: u32,
    expected_attach_type: u32,
    prog_btf_fd: RawFd,
    func_info_rec_size: u32,
    func_info: u64,
    func_info_cnt: u32,
    line_info_rec_size: u32,
    line_info: u64,
    line_info_cnt: u32,
    attach_btf_id: u32,
    attach_prog_fd: RawFd,
    core_relo_cnt: u32,
    fd_array: u64,
    core_relos: u64,
    core_relo_rec_size: u32,
    log_true_size: u32,
    prog_token_fd: RawFd,
    fd_array_cnt: u32,
    signature: u64,
    signature_size: u32,
    keyring_id: i32,
}

// SAFETY: it holds only numbers.
unsafe impl Plain for Attributes {}

/// Every descriptor in it is ours. To load another form, change the public fields of a clone.
#[derive(Clone)]
pub struct Load {
    pub program: Submitted,
    /// Each `bpf_core_relo` that is left to the kernel. Its first word is an offset in bytes.
    pub relocations: Vec<[u32; 4]>,
    pub jump_tables: JumpTables,
    pub flags: u32,
    pub expected_attach_type: u32,
    /// What the loader asked for.
    pub log_level: u32,
    pub log_size: u32,
    attributes: Attributes,
    /// With its NUL.
    license: Vec<u8>,
    descriptors: Vec<RawFd>,
    signature: Vec<u8>,
    loader: Arc<Loader>,
}

/// With its NUL, and where it belongs in the loader's memory.
pub struct LoadersLog {
    pub(super) text: Vec<u8>,
    pub(super) address: u64,
}

impl Load {
    pub(super) fn read(mut loader: Loader, address: u64, size: u32) -> io::Result<Self> {
        let mut bytes = loader.read(address, size.min(MOST_ATTRIBUTE_BYTES) as usize)?;
        if bytes.iter().skip(size_of::<Attributes>()).any(|&byte| byte != 0) {
            return Err(io::Error::other("it uses a feature of a newer kernel than perfbee knows"));
        }
        bytes.resize(size_of::<Attributes>(), 0);
        let mut it = Attributes::take(&mut &*bytes).unwrap_or_default();

        let code = loader.read(it.insns, checked_len(it.insn_cnt, SLOT_BYTES)?)?;
        let functions = records(&loader, it.func_info, it.func_info_cnt, it.func_info_rec_size)?;
        let lines = records(&loader, it.line_info, it.line_info_cnt, it.line_info_rec_size)?;
        let relocations = records(&loader, it.core_relos, it.core_relo_cnt, it.core_relo_rec_size)?;
        let license = [loader.read_text(it.license, MOST_LICENSE_BYTES)?, vec![0]].concat();
        let signature = loader.read(it.signature, checked_len(it.signature_size, 1)?)?;

        let has_btf = it.func_info_cnt > 0 || it.line_info_cnt > 0;
        let has_token = it.prog_flags & raw::BPF_F_TOKEN_FD != 0;
        let has_target = it.attach_prog_fd != 0;
        for (is_used, descriptor) in [
            (has_btf, &mut it.prog_btf_fd),
            (has_token, &mut it.prog_token_fd),
            (has_target, &mut it.attach_prog_fd),
        ] {
            *descriptor = if is_used { loader.take(*descriptor)? } else { 0 };
        }
        let btf = loader.copies().find(|copy| copy.as_raw_fd() == it.prog_btf_fd);
        let btf = btf.and_then(|btf| bpf::btf_data(btf).ok());
        let function = |[instruction, type_id]: [u32; 2]| FuncInfo { instruction, type_id };
        let line = |[instruction, file, text, line_and_column]: [u32; 4]| LineInfo {
            instruction,
            file,
            text,
            line_and_column,
        };
        let mut program = Submitted {
            kind: it.prog_type,
            name: bpf::text(&it.prog_name),
            instructions: bpf_code::decode(&code),
            btf: btf.unwrap_or_default(),
            functions: functions.into_iter().map(function).collect(),
            lines: lines.into_iter().map(line).collect(),
        };
        let descriptors = take_descriptors(&mut loader, &mut program, &it)?;
        Ok(Self {
            program,
            relocations,
            jump_tables: jump_tables::read(loader.copies())?,
            flags: it.prog_flags,
            expected_attach_type: it.expected_attach_type,
            log_level: it.log_level,
            log_size: it.log_size,
            attributes: it,
            license,
            descriptors,
            signature,
            loader: Arc::new(loader),
        })
    }

    /// Whether a library loads it only to find out what the kernel can do.
    pub fn is_probe(&self) -> bool {
        super::probes::is_probe(&self.program)
    }

    /// Then no other form of it can be loaded.
    pub fn is_signed(&self) -> bool {
        !self.signature.is_empty()
    }

    pub fn load(&self) -> io::Result<OwnedFd> {
        self.load_with_log(0, &mut [])
    }

    /// Loads it as its loader asked, and returns the log that the loader would get.
    pub fn rehearse(&self) -> io::Result<LoadersLog> {
        const LONGEST_LOG: u32 = u32::MAX >> 2;
        let mut text = vec![0; self.log_size.min(LONGEST_LOG + 1) as usize];
        self.load_with_log(self.log_level, &mut text)?;
        text.truncate(text.iter().position(|&byte| byte == 0).map_or(0, |end| end + 1));
        Ok(LoadersLog { text, address: self.attributes.log_buf })
    }

    /// It has no capability that its loader lacks. The log ends with a NUL.
    pub fn load_with_log(&self, level: u32, log: &mut [u8]) -> io::Result<OwnedFd> {
        fn address<T>(items: &[T]) -> u64 {
            if items.is_empty() { 0 } else { items.as_ptr() as u64 }
        }
        fn record_size<T>(items: &[T]) -> u32 {
            if items.is_empty() { 0 } else { size_of::<T>() as u32 }
        }
        let Submitted { instructions, functions, lines, .. } = &self.program;
        let (mut code, mut descriptors) = (instructions.clone(), self.descriptors.clone());
        let _tables = jump_tables::replace(&self.jump_tables, &mut code, &mut descriptors)?;
        let code = bpf_code::encode(&code);
        let functions: Vec<_> = functions.iter().map(|it| [it.instruction, it.type_id]).collect();
        let lines = lines.iter().map(|it| [it.instruction, it.file, it.text, it.line_and_column]);
        let lines: Vec<_> = lines.collect();
        let attributes = Attributes {
            insn_cnt: instructions.len() as u32,
            insns: address(&code),
            license: address(&self.license),
            log_level: level,
            log_size: log.len().try_into().unwrap_or(u32::MAX),
            log_buf: if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
            log_true_size: 0,
            prog_flags: self.flags,
            expected_attach_type: self.expected_attach_type,
            func_info_rec_size: record_size(&functions),
            func_info: address(&functions),
            func_info_cnt: functions.len() as u32,
            line_info_rec_size: record_size(&lines),
            line_info: address(&lines),
            line_info_cnt: lines.len() as u32,
            core_relo_rec_size: record_size(&self.relocations),
            core_relos: address(&self.relocations),
            core_relo_cnt: self.relocations.len() as u32,
            fd_array: address(&descriptors),
            signature: address(&self.signature),
            ..self.attributes
        };
        // SAFETY: each address is that of as many items as its count says, which outlive the call.
        self.loader.in_its_place(attributes.prog_ifindex != 0, || unsafe { submit(attributes) })
    }
}

/// # Safety
/// Each address in `attributes` is 0, or that of as much memory as the kernel will use there.
unsafe fn submit(mut attributes: Attributes) -> io::Result<OwnedFd> {
    // The verifier gives up when a signal arrives.
    const ATTEMPTS: usize = 5;
    for _ in 0..ATTEMPTS {
        let (command, size) = (raw::BPF_PROG_LOAD, size_of::<Attributes>());
        // SAFETY: the caller answers for the addresses, and the call returns a new descriptor.
        unsafe {
            match libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size) {
                program @ 0.. => return Ok(OwnedFd::from_raw_fd(program as RawFd)),
                _ if *libc::__errno_location() == libc::EAGAIN => attributes.log_true_size = 0,
                _ => break,
            }
        }
    }
    Err(io::Error::last_os_error())
}

fn checked_len(count: u32, size: u32) -> io::Result<usize> {
    const MOST_RECORD_BYTES: u32 = 252;
    match count <= MOST_RECORDS && (count == 0 || size <= MOST_RECORD_BYTES) {
        true => Ok(count as usize * size as usize),
        false => Err(io::Error::other("it is larger than any kernel takes")),
    }
}

/// The first words of each record. A kernel takes longer ones only if the rest is zeros.
fn records<const WORDS: usize>(
    loader: &Loader,
    address: u64,
    count: u32,
    size: u32,
) -> io::Result<Vec<[u32; WORDS]>> {
    if count > 0 && (size as usize) < 4 * WORDS {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let bytes = loader.read(address, checked_len(count, size)?)?;
    let words =
        |record: &[u8]| std::array::from_fn(|at| u32::from_ne_bytes(record.as_chunks().0[at]));
    Ok(bytes.chunks_exact(size.max(1) as usize).map(words).collect())
}

/// Puts our descriptors into the instructions. Returns the array of those that they name by index.
fn take_descriptors(
    loader: &mut Loader,
    program: &mut Submitted,
    attributes: &Attributes,
) -> io::Result<Vec<RawFd>> {
    let too_many = || io::Error::other("it names more descriptors than any kernel takes");
    let listed = 0..(attributes.fd_array_cnt as usize).min(MOST_DESCRIPTORS + 1);
    let mut indices: std::collections::BTreeSet<usize> = listed.collect();
    let code = &mut program.instructions;
    for at in 0..code.len() {
        let it = code[at];
        match (it.code, it.source) {
            (LOAD_CONSTANT, constant::MAP | constant::MAP_VALUE) => {
                code[at].immediate = loader.take(it.immediate)?;
            }
            // The second slot names the BTF of the variable's module.
            (LOAD_CONSTANT, constant::KERNEL_VARIABLE) => {
                if let Some(second) = code.get_mut(at + 1).filter(|it| it.immediate != 0) {
                    second.immediate = loader.take(second.immediate)?;
                }
            }
            (LOAD_CONSTANT, constant::LISTED_MAP | constant::LISTED_MAP_VALUE) => {
                indices.insert(it.immediate as u32 as usize);
            }
            (CALL, callee::KERNEL_FUNCTION) if it.offset > 0 => {
                _ = indices.insert(it.offset as usize)
            }
            _ => {}
        }
    }
    let Some(&last) = indices.last().filter(|_| attributes.fd_array != 0) else {
        return Ok(Vec::new());
    };
    let mut descriptors =
        vec![0; (last < MOST_DESCRIPTORS).then_some(last + 1).ok_or_else(too_many)?];
    let theirs = records::<1>(loader, attributes.fd_array, descriptors.len() as u32, 4)?;
    for index in indices {
        descriptors[index] = loader.take(theirs[index][0] as RawFd)?;
    }
    Ok(descriptors)
}
