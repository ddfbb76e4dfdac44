//! Attachments that are BPF links.

use std::io;
use std::os::fd::AsFd;

use perfdata::extension::BpfAttachment;

use crate::bpf::load;
use crate::bpf::sys::{self, Object};

pub fn all() -> io::Result<Vec<BpfAttachment>> {
    let mut found = Vec::new();
    for id in Object::Link.ids()? {
        let Ok(info) = Object::Link.open(id).and_then(|fd| sys::link_info(fd.as_fd())) else {
            continue;
        };
        if info.type_ == libbpf_rs::libbpf_sys::BPF_LINK_TYPE_TRACING {
            // SAFETY: the type says which member of the union is filled.
            let function = unsafe { info.__bindgen_anon_1.tracing.target_btf_id };
            let target = load::kernel_type_name(function).unwrap_or_default();
            found.push(BpfAttachment { program: info.prog_id, hook: "tracing".into(), target });
        }
    }
    Ok(found)
}
