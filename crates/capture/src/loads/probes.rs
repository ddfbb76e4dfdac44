//! The programs with which libbpf, libxdp, aya, cilium/ebpf and bpftrace test the kernel.
//!
//! Both the name and the code must fit, since a user's program that is taken for one goes unseen.

use libbpf_rs::libbpf_sys as raw;
use perfdata::bpf_code::{CALL, EXIT, LOAD_CONSTANT, Submitted, callee, constant};

/// An instruction's code, destination and source.
type Shape = (u8, u8, u8);

const MOST_SLOTS: usize = 8;
const SET: u8 = 0xb7;
const SET_32: u8 = 0xb4;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const STORE: u8 = 0x7a;
const SECOND_SLOT: Shape = (0, 0, 0);
const LEAVE: Shape = (EXIT, 0, 0);
const HELPER: Shape = (CALL, 0, 0);
const OWN_FUNCTION: Shape = (CALL, 0, raw::BPF_PSEUDO_CALL as u8);
const KERNEL_FUNCTION: Shape = (CALL, 0, callee::KERNEL_FUNCTION);
const GLOBAL_DATA: Shape = (LOAD_CONSTANT, 1, constant::MAP_VALUE);

pub(super) fn is_probe(program: &Submitted) -> bool {
    let Submitted { name, instructions, lines, kind, btf, .. } = program;
    if instructions.len() > MOST_SLOTS {
        return false;
    }
    let code: Vec<_> = instructions.iter().map(|it| (it.code, it.destination, it.source)).collect();
    let (body, sets_result) = match &code[..] {
        [body @ .., (SET | SET_32, 0, 0), LEAVE]
        | [body @ .., (LOAD_CONSTANT, 0, 0), SECOND_SLOT, LEAVE] => (body, true),
        [body @ .., LEAVE] => (body, false),
        _ => return false,
    };
    let only_returns = body.is_empty() && sets_result;
    if !lines.is_empty() {
        // Many users have an `xdp_pass` too. libxdp's shares an object with its dispatcher.
        const DISPATCHER: &[u8] = b"\0xdp_dispatcher\0";
        return only_returns
            && name == "xdp_pass"
            && btf.windows(DISPATCHER.len()).any(|it| it == DISPATCHER);
    }
    match (name.as_str(), body) {
        (
            "",
            [HELPER | KERNEL_FUNCTION]
            | [OWN_FUNCTION, LEAVE]
            | [(COPY, 1, 10), (ADD, 1, 0), (SET, 2, 0), (SET, 3, 0), HELPER]
            | [GLOBAL_DATA, SECOND_SLOT, (STORE, 1, 0)],
        )
        | ("det_arg_ctx", [OWN_FUNCTION, LEAVE, HELPER])
        | ("global_reloc", [GLOBAL_DATA, SECOND_SLOT]) => true,
        _ if !only_returns => false,
        ("" | "libbpf_nametest" | "feature_test", _) => true,
        _ if name.starts_with("aya_") => true,
        // These try a kind of link.
        _ if *kind == raw::BPF_PROG_TYPE_KPROBE => {
            matches!(name.as_str(), "ksys_read" | "uprobe_multi") || name.starts_with("probe_")
        }
        // A test of whether some function can be traced has any name.
        _ => *kind == raw::BPF_PROG_TYPE_TRACING,
    }
}
