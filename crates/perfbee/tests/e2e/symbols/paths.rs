//! A recording may name any path, and it is read as root.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::thread;

use rustix::fs::OFlags;
use synthetic::mapping;

use super::stripped::record_stripped;
use super::{PID, UNKNOWN, script, shell, write_samples};
use crate::support::Scratch;

const ID: [u8; 20] = [0xab; 20];

/// Makes FIFOs, each with a writer that waits for it to be opened, and checks that `read` opens none.
fn assert_never_opened(scratch: &Scratch, names: &[&str], read: impl FnOnce()) {
    let paths: Vec<PathBuf> = names.iter().map(|name| scratch.path(name)).collect();
    let wait_for_reader = |path: &PathBuf| {
        shell(scratch, &format!("mkdir -p $(dirname {0}); mkfifo {0}", path.display()));
        let path = path.clone();
        thread::spawn(move || File::options().write(true).open(path).unwrap())
    };
    let writers: Vec<_> = paths.iter().map(wait_for_reader).collect();
    read();
    for (path, writer) in paths.iter().zip(writers) {
        assert!(!writer.is_finished(), "{path:?} was opened");
        let _reader = File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(path)
            .unwrap();
        writer.join().unwrap();
    }
}

#[test]
fn a_fifo_or_a_device_is_not_opened() {
    host_only!();
    let scratch = Scratch::new();
    // The device is /dev/null's twin.
    shell(&scratch, "mknod device c 1 3; ln -s fifo link; mkdir folder");
    let names = ["fifo", "link", "device", "folder", "jit-1.dump"];
    let mut paths = names.map(|name| scratch.path(name).to_str().unwrap().to_owned()).to_vec();
    paths.extend(["/proc/self/stat".into(), "//anon".into()]);
    let starts: Vec<u64> = (1..=paths.len() as u64).map(|index| index << 32).collect();
    let id = |path: &str| path.ends_with("fifo").then_some(&ID[..]);
    let mut mappings: Vec<_> = paths
        .iter()
        .zip(&starts)
        .map(|(path, start)| mapping(path, *start, 4096, 0, id(path)))
        .collect();
    let kernel = 0xffff_ffff_8100_0000;
    mappings.push(mapping("[kernel.kallsyms]_text", kernel, 4096, kernel, Some(&ID)));
    write_samples(&scratch, Default::default(), &mappings, &[&starts[..], &[kernel]].concat());

    let cached = format!(".debug/.build-id/ab/{}", "ab".repeat(19));
    let fifos = [
        "fifo",
        "jit-1.dump",
        "vmlinux",
        &format!("{cached}/elf"),
        &format!("{cached}/kallsyms"),
        &format!("root/tmp/perf-{PID}.map"),
    ];
    assert_never_opened(&scratch, &fifos, || {
        let shown = script(&scratch, &[]);
        assert_eq!(shown.leaves(), [UNKNOWN; 8]);
        for name in ["/fifo", "/link", "/device", "/folder", "/stat"] {
            shown.assert_says(&[&format!("{name} (it is not a regular file")]);
        }
        scratch.ok(&["script", "--json", "--symfs", "root"]);
    });
}

#[test]
fn nor_is_one_that_a_binary_names() {
    host_only!();
    let scratch = record_stripped("callers", "objcopy --add-gnu-debuglink=app.debug app");
    fs::remove_file(scratch.path("app.debug")).unwrap();
    assert_never_opened(&scratch, &["app.debug"], || script(&scratch, &[]).assert_unnamed("/app"));
}
