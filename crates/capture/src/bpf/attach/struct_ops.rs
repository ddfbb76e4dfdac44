//! Programs that are the members of a kernel structure, such as a congestion control's.

use std::io;
use std::os::fd::AsFd;

use libbpf_rs::libbpf_sys as raw;

use super::Found;
use crate::sys::bpf::{self, Object};
use crate::sys::btf::kernel_btf;

pub fn scan(found: &mut Found) -> io::Result<()> {
    for id in Object::Map.ids()? {
        scan_map(id, found);
    }
    Ok(())
}

/// The map's one value ends with the structure, which has a program's id in place of each function.
fn scan_map(id: u32, found: &mut Found) -> Option<()> {
    let map = Object::Map.open(id).ok()?;
    let info = bpf::map_info(map.as_fd()).ok()?;
    if info.type_ != raw::BPF_MAP_TYPE_STRUCT_OPS {
        return None;
    }
    let mut value = vec![0; info.value_size as usize];
    // SAFETY: this kind of map has keys of four bytes, and `value` has the size of its values.
    unsafe { bpf::lookup(map.as_fd(), 0, &mut value) }.ok()?;

    let (kernel, value_type) = (kernel_btf()?, info.btf_vmlinux_value_type_id);
    let module = match kernel.name(value_type) {
        Some(_) => None,
        None => kernel.module(info.btf_vmlinux_id),
    };
    let btf = module.as_ref().unwrap_or(kernel);
    let data = btf.members(value_type).last()?;
    let structure = btf.name(data.type_)?;
    for member in btf.members(data.type_).iter().filter(|member| btf.is_pointer(member.type_)) {
        let byte = ((data.offset & 0xff_ffff) + (member.offset & 0xff_ffff)) as usize / 8;
        if let Ok(program @ 1..) = u64::from_ne_bytes(*value.get(byte..)?.first_chunk()?).try_into()
        {
            found.add(program, "struct_ops", format!("{structure}.{}", btf.text(member.name_off)));
        }
    }
    Some(())
}
