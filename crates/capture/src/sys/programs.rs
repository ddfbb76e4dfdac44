//! The programs that are loaded now.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libbpf_rs::libbpf_sys as raw;
use perfdata::btf::Btf;
use perfdata::text;
use rustc_hash::FxHashMap;

use super::Cause;
use super::bpf::{self, Object};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Loaded {
    pub id: u32,
    /// Whole if there is BTF, else cut at 15 characters by the kernel.
    pub name: String,
    pub tag: [u8; 8],
    /// `enum bpf_prog_type`, which [`perfdata::extension::program_kind_name`] names.
    pub kind: u32,
    /// 0 if it has no BTF.
    pub btf_id: u32,
    pub map_ids: Vec<u32>,
    pub runs: Runs,
}

/// Totals since the load, over the times when run-time statistics were on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Runs {
    pub count: u64,
    pub nanoseconds: u64,
    pub recursion_misses: u64,
}

/// Every loaded program, by ascending id.
pub fn list() -> Result<Vec<Loaded>, Cause> {
    let mut names = TypeNames::default();
    let mut found = Vec::new();
    for id in ids()? {
        match Object::Program.open(id).and_then(|fd| describe(fd.as_fd(), &mut names)) {
            Ok(program) => found.push(program),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(by_id_error(error)),
        }
    }
    Ok(found)
}

/// The id of every loaded program, in ascending order.
pub fn ids() -> Result<Vec<u32>, Cause> {
    Object::Program.ids().map_err(by_id_error)
}

fn by_id_error(error: io::Error) -> Cause {
    if error.kind() == io::ErrorKind::PermissionDenied {
        Cause::new("looking at other BPF programs needs CAP_SYS_ADMIN", "run as root")
    } else {
        error.into()
    }
}

/// An open program. It cannot be unloaded until this is dropped.
#[derive(Debug)]
pub struct Program(OwnedFd);

impl Program {
    pub fn by_id(id: u32) -> Result<Self, Cause> {
        Object::Program.open(id).map(Self).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Cause::new(format!("no BPF program has the id {id}"), "`bpftool prog` lists them")
            }
            _ => by_id_error(error),
        })
    }

    pub fn pinned(path: &Path) -> Result<Self, Cause> {
        let shown = text::printable(&path.to_string_lossy()).into_owned();
        let not_a_program = || Cause::without_fix(format!("{shown} is not a pinned BPF program"));
        let unreadable = |error| Cause::without_fix(format!("cannot open {shown}: {error}"));
        std::fs::metadata(path).map_err(unreadable)?;
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|_| not_a_program())?;
        // SAFETY: the string outlives the call, which returns a new descriptor.
        let fd = unsafe { bpf::new_fd(raw::bpf_obj_get(name.as_ptr())) }.map_err(|error| {
            // The kernel gives EACCES for any file that is not a BPF object.
            let on_bpffs = rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type as u32 == 0xcafe_4a11);
            if on_bpffs && !path.is_dir() { unreadable(error) } else { not_a_program() }
        })?;
        match std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())) {
            Ok(kind) if kind.as_os_str() != "anon_inode:bpf-prog" => Err(not_a_program()),
            _ => Ok(Self(fd)),
        }
    }

    pub fn describe(&self) -> Result<Loaded, Cause> {
        Ok(describe(self.as_fd(), &mut TypeNames::default())?)
    }

    pub fn runs(&self) -> Result<Runs, Cause> {
        Ok(Runs::of(&bpf::program_info(self.as_fd())?))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Runs {
    pub(crate) fn of(info: &bpf::bpf_prog_info) -> Self {
        Self {
            count: info.run_cnt,
            nanoseconds: info.run_time_ns,
            recursion_misses: info.recursion_misses,
        }
    }
}

/// While this lives, the kernel counts and times every run of every program, which adds some tens
/// of nanoseconds to each. It ends with the process, however that ends.
#[derive(Debug)]
pub struct StatsGuard {
    _enabled: OwnedFd,
}

impl StatsGuard {
    pub fn enable() -> Result<Self, Cause> {
        // SAFETY: it takes only a number, and returns a new descriptor.
        match unsafe { bpf::new_fd(raw::bpf_enable_stats(raw::BPF_STATS_RUN_TIME)) } {
            Ok(fd) => Ok(Self { _enabled: fd }),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(Cause::new("BPF run-time statistics need CAP_SYS_ADMIN", "run as root"))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The BTF objects read so far, since the programs of one object share theirs.
#[derive(Default)]
struct TypeNames(FxHashMap<u32, Vec<u8>>);

impl TypeNames {
    fn get(&mut self, btf_id: u32, type_id: u32) -> Option<String> {
        let data =
            self.0.entry(btf_id).or_insert_with(|| bpf::btf_by_id(btf_id).unwrap_or_default());
        let name = Btf::parse(data).ok()?.type_names().nth(type_id as usize)?;
        (!name.is_empty()).then(|| text::from_bytes(name).into_owned())
    }
}

fn describe(fd: BorrowedFd<'_>, names: &mut TypeNames) -> io::Result<Loaded> {
    let info = bpf::program_info(fd)?;
    let mut map_ids = vec![0u32; info.nr_map_ids as usize];
    let mut main_function = raw::bpf_func_info::default();
    let mut arrays = bpf::bpf_prog_info {
        nr_map_ids: info.nr_map_ids,
        map_ids: map_ids.as_mut_ptr() as u64,
        nr_func_info: info.nr_func_info.min(1),
        func_info_rec_size: size_of_val(&main_function) as u32,
        func_info: &raw mut main_function as u64,
        ..Default::default()
    };
    // SAFETY: both pointers are to locals of the sizes given.
    unsafe { bpf::fill(fd, &mut arrays) }?;
    let short = bpf::name(&info.name);
    let may_be_cut = info.btf_id != 0 && (short.len() == 15 || short.is_empty());
    let whole = may_be_cut.then(|| names.get(info.btf_id, main_function.type_id)).flatten();
    Ok(Loaded {
        id: info.id,
        name: whole.unwrap_or(short),
        tag: info.tag,
        kind: info.type_,
        btf_id: info.btf_id,
        map_ids,
        runs: Runs::of(&info),
    })
}
