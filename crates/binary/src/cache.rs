//! The layout of the build-id cache, which perf shares.
//!
//! | path | holds |
//! |---|---|
//! | `.copies/DIGEST/` | one build: `elf`, and `debug`, `dwz` and `elf.dwp` if it had them |
//! | `PATH/ID/` | perf's entry: `elf`, a hard link to the first build that had the id, or `vdso` |
//! | `.build-id/xx/REST` | a symbolic link to that entry |
//! | `jit/` | JIT maps and jitdumps |
//! | `stamped/` | files without a build id, as the first release copied them |

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use perfdata::extension::FileStamp;

use crate::build_id::BuildId;

pub const BINARY: &str = "elf";
pub const VDSO: &str = "vdso";
pub const DEBUG_FILE: &str = "debug";
pub const DWZ_FILE: &str = "dwz";
pub const PACKAGE: &str = "elf.dwp";

pub(crate) const COPIES: &str = ".copies";
pub(crate) const LINKS: &str = ".build-id";
pub(crate) const JIT: &str = "jit";
pub(crate) const STAMPED: &str = "stamped";
pub(crate) const OWN_FOLDERS: [&str; 4] = [COPIES, LINKS, JIT, STAMPED];
const LONGEST_PATH: usize = 2048;

/// `$PERF_BUILDID_DIR`, or `~/.debug`.
pub fn default_folder() -> Option<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("PERF_BUILDID_DIR")
        .or_else(|| Some(set("HOME").or_else(std::env::home_dir)?.join(".debug")))
}

/// The folder of the build with this digest.
pub fn copies(digest: u64) -> String {
    format!("{COPIES}/{digest:016x}")
}

/// Another file of the same build, if `file` is in the folder of one.
pub fn beside_copy(file: &Path, name: &str) -> Option<PathBuf> {
    file.parent()?.parent()?.ends_with(COPIES).then(|| file.with_file_name(name))
}

/// perf's folder for the binary that was at `path`, which anyone may have chosen.
pub fn entry(path: &[u8], id: &BuildId) -> PathBuf {
    let parts = Path::new(OsStr::from_bytes(path)).components();
    let below: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
    let is_taken = OWN_FOLDERS.iter().any(|own| below.starts_with(own));
    let below = if is_taken || path.len() > LONGEST_PATH { "[other]".into() } else { below };
    below.join(id.hex())
}

/// Where a binary with this build id may be. perf's oldest caches link straight to the file.
pub fn by_build_id(id: &BuildId) -> [String; 3] {
    let link = id.link();
    [format!("{link}/{BINARY}"), format!("{link}/{VDSO}"), link]
}

pub fn stamped(stamp: &FileStamp) -> String {
    format!("stamped/{:x}-{:x}-{:x}", stamp.inode, stamp.len, stamp.modified_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_cache_or_into_its_own_folders() {
        let entry = |path: &str| entry(path.as_bytes(), &BuildId::recorded(&[1, 2]).unwrap());
        assert_eq!(entry("/../a/./b"), Path::new("a/b/0102"));
        assert_eq!(entry("/.copies/0123"), Path::new("[other]/0102"));
    }
}
