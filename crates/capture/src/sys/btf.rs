//! The types of the running kernel.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys as raw;
use perfdata::text;

use super::bpf;

pub struct KernelBtf(*mut raw::btf);

// SAFETY: it is never changed, and libbpf's getters only read it.
unsafe impl Send for KernelBtf {}
// SAFETY: as above.
unsafe impl Sync for KernelBtf {}

pub fn kernel_btf() -> Option<&'static KernelBtf> {
    static BTF: OnceLock<KernelBtf> = OnceLock::new();
    let btf = BTF.get_or_init(|| {
        bpf::set_up();
        // SAFETY: it takes nothing, and returns null or an object that is ours.
        KernelBtf(unsafe { raw::btf__load_vmlinux_btf() })
    });
    (!btf.0.is_null()).then_some(btf)
}

impl KernelBtf {
    pub fn find(&self, name: &str, kind: u32) -> Option<u32> {
        let name = CString::new(name).ok()?;
        // SAFETY: both pointers are valid for the call.
        unsafe { raw::btf__find_by_name_kind(self.0, name.as_ptr(), kind) }.try_into().ok()
    }

    fn get(&self, id: u32) -> Option<&raw::btf_type> {
        // SAFETY: it returns null or a type that lives as long as the BTF.
        unsafe { raw::btf__type_by_id(self.0, id).as_ref() }
    }

    fn string(&self, offset: u32) -> &[u8] {
        // SAFETY: it returns null or a C string that lives as long as the BTF.
        unsafe {
            let text = raw::btf__name_by_offset(self.0, offset);
            if text.is_null() { b"" } else { CStr::from_ptr(text).to_bytes() }
        }
    }

    /// The members of a struct or a union.
    pub fn members(&self, id: u32) -> &[raw::btf_member] {
        let Some(found) = self.get(id) else { return &[] };
        if ![raw::BTF_KIND_STRUCT, raw::BTF_KIND_UNION].contains(&(found.info >> 24 & 0x1f)) {
            return &[];
        }
        // SAFETY: libbpf keeps the types as the kernel wrote them, each followed by its members.
        unsafe {
            let first = raw::btf__type_by_id(self.0, id).add(1).cast();
            std::slice::from_raw_parts(first, found.info as usize & 0xffff)
        }
    }

    pub fn has_member(&self, id: u32, field: &[u8]) -> bool {
        self.members(id).iter().any(|member| match self.string(member.name_off) {
            b"" => self.has_member(member.type_, field),
            name => name == field,
        })
    }

    pub fn text(&self, offset: u32) -> String {
        text::from_bytes(self.string(offset)).into_owned()
    }

    /// The name of a type or a function.
    pub fn name(&self, id: u32) -> Option<String> {
        Some(self.text(self.get(id)?.name_off))
    }

    pub fn is_pointer(&self, id: u32) -> bool {
        self.get(id).is_some_and(|found| found.info >> 24 & 0x1f == raw::BTF_KIND_PTR)
    }

    /// A module's BTF, which continues the kernel's.
    pub fn module(&'static self, object_id: u32) -> Option<Self> {
        // SAFETY: the base outlives the result and is only read. The result is null or ours.
        let btf = unsafe { raw::btf__load_from_kernel_by_id_split(object_id, self.0) };
        (!btf.is_null()).then(|| Self(btf))
    }
}

impl Drop for KernelBtf {
    fn drop(&mut self) {
        // SAFETY: it is ours, or null, which libbpf accepts.
        unsafe { raw::btf__free(self.0) }
    }
}

/// Whether fentry could name this kernel function.
pub fn has_function(name: &str) -> bool {
    kernel_btf().and_then(|btf| btf.find(name, raw::BTF_KIND_FUNC)).is_some()
}

/// Whether `tp_btf/NAME` exists.
pub fn has_tracepoint(name: &str) -> bool {
    let typedef = format!("btf_trace_{name}");
    kernel_btf().and_then(|btf| btf.find(&typedef, raw::BTF_KIND_TYPEDEF)).is_some()
}

pub fn has_field(structure: &str, field: &str) -> bool {
    kernel_btf().is_some_and(|btf| {
        btf.find(structure, raw::BTF_KIND_STRUCT)
            .is_some_and(|id| btf.has_member(id, field.as_bytes()))
    })
}
