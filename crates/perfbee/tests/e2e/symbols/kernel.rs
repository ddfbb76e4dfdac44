//! The kernel and its modules.

use std::fs;

use perfdata::Features;
use synthetic::mapping;

use super::{FEWEST_SAMPLES, UNKNOWN, build_id, script, shell, source_stacks, write_samples};
use crate::support::{Scratch, perfs, succeed};

/// Where the made-up kernel was linked, and where it ran.
const LINKED: u64 = 0xffff_ffff_8100_0000;
const LOADED: u64 = 0xffff_ffff_9a20_0000;

const VMLINUX: &str = "
void _text(void) {}
__attribute__((aligned(256))) void schedule(void) {}
__attribute__((aligned(256))) void do_exit(void) {}";

fn another_machine() -> Features {
    let (hostname, os_release) = (Some("another machine".into()), Some("5.0.0".into()));
    Features { hostname, os_release, ..Features::default() }
}

fn bytes_of(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Builds `vmlinux` and `other`, and a recording of the first in `schedule` and `do_exit`.
fn made_up_kernel() -> Scratch {
    let scratch = Scratch::new();
    fs::write(scratch.path("kernel.c"), VMLINUX).unwrap();
    let build =
        format!("gcc -g -static -nostdlib -Wl,--build-id,-e,_text,-Ttext={LINKED:#x} kernel.c");
    shell(
        &scratch,
        &format!(
            "mkdir built; {build} -o built/vmlinux; {build} -Dschedule=impostor -o built/other"
        ),
    );
    let id = bytes_of(&build_id(&scratch, "built/vmlinux"));
    let kernel = mapping("[kernel.kallsyms]_text", LOADED, 0x1000, LOADED, Some(&id));
    write_samples(&scratch, another_machine(), &[kernel], &[LOADED + 0x101, LOADED + 0x201]);
    scratch
}

#[test]
fn another_machines_kernel_is_never_named_from_this_ones() {
    host_only!();
    let scratch = made_up_kernel();
    let shown = script(&scratch, &[]);
    assert_eq!(shown.leaves(), [UNKNOWN; 2]);
    shown.assert_says(&[
        "warning: no symbols for the kernel 5.0.0",
        &build_id(&scratch, "built/vmlinux"),
        "--kallsyms",
    ]);
}

#[test]
fn vmlinux_is_moved_to_where_the_kernel_ran_and_must_be_that_build() {
    host_only!();
    let scratch = made_up_kernel();
    let stacks = source_stacks(scratch.ok(&["script", "--json", "--vmlinux", "built/vmlinux"]));
    assert!(stacks[0][0]["symbol"] == "schedule" && stacks[0][0]["line"] == 3, "{stacks:?}");
    assert!(stacks[1][0]["symbol"] == "do_exit" && stacks[1][0]["line"] == 4, "{stacks:?}");

    let wrong = script(&scratch, &["--vmlinux", "built/other"]);
    assert_eq!(wrong.leaves(), [UNKNOWN; 2]);
    wrong.assert_says(&["warning", "not the one that was recorded", "built/other"]);

    shell(
        &scratch,
        "mkdir -p root/usr/lib/debug/boot; cp built/vmlinux root/usr/lib/debug/boot/vmlinux-5.0.0",
    );
    assert_eq!(script(&scratch, &["--symfs", "root"]).leaves(), ["schedule", "do_exit"]);

    shell(&scratch, "strip built/vmlinux");
    for (path, cause) in [
        ("built/vmlinux", "no symbols"),
        ("kernel.c", "not an ELF file"),
        ("absent", "No such file"),
    ] {
        let error = scratch.refused(&["script", "--vmlinux", path]);
        assert!(error.contains(&format!("--vmlinux {path}")) && error.contains(cause), "{error}");
    }
}

#[test]
fn kallsyms_from_any_boot_of_that_kernel() {
    host_only!();
    let scratch = made_up_kernel();
    shell(
        &scratch,
        "nm -n built/vmlinux >kallsyms; sed 's/^[0-9a-f]*/0000000000000000/' kallsyms >hidden",
    );
    assert_eq!(script(&scratch, &["--kallsyms", "kallsyms"]).leaves(), ["schedule", "do_exit"]);
    assert!(scratch.refused(&["script", "--kallsyms", "hidden"]).contains("as root"));
}

#[test]
fn perfs_pipe_has_no_build_ids_and_still_names_this_kernel() {
    host_only!();
    for perf in perfs() {
        let scratch = Scratch::new();
        let copy = "dd if=/dev/zero of=/dev/null bs=1M count=4000";
        shell(
            &scratch,
            &format!("{} record -e cpu-clock:k -g -o - {copy} >perf.data", perf.display()),
        );
        let shown = script(&scratch, &[]);
        assert!(shown.frames().any(|frame| frame.symbol == "vfs_read"), "{}", shown.notices);
    }
}

/// The running module's functions: their addresses and names.
fn overlay_functions() -> Vec<(u64, String)> {
    let all = fs::read_to_string("/proc/kallsyms").unwrap();
    let function =
        |line: &str| match line.strip_suffix("\t[overlay]")?.split(' ').collect::<Vec<_>>()[..] {
            [address, "t" | "T", name] if !name.starts_with('$') => {
                Some((u64::from_str_radix(address, 16).ok()?, name.into()))
            }
            _ => None,
        };
    all.lines().filter_map(function).collect()
}

#[test]
fn a_module_is_named_from_the_recording_or_kallsyms_or_its_file() {
    guest_only!();
    let functions = overlay_functions();
    let scratch = Scratch::new();
    let work = "mkdir lower upper merged; echo >lower/file; mount -t tmpfs tmpfs upper; mkdir upper/a upper/b
        mount -t overlay -o lowerdir=lower,upperdir=upper/a,workdir=upper/b overlay merged
        for turn in $(seq 600); do : >merged/$turn; read -r _ <merged/file; done";
    succeed(&mut scratch.perfbee(&[
        "record",
        "-e",
        "cpu-clock",
        "-F",
        "499",
        "-g",
        "--",
        "unshare",
        "-m",
        "sh",
        "-ec",
        work,
    ]));
    let shown = script(&scratch, &[]);
    let inside: Vec<_> = shown.frames().filter(|frame| frame.dso == "[overlay]").collect();
    assert!(inside.len() >= FEWEST_SAMPLES, "{:?}", shown.leaves());
    for frame in inside {
        assert!(functions.iter().any(|(_, name)| *name == frame.symbol), "{frame:?}");
    }

    // perf's recordings hold only the module's place.
    let mut own: Vec<_> = functions.iter().filter(|(_, name)| name.starts_with("ovl_")).collect();
    own.sort();
    let start = fs::read_to_string("/sys/module/overlay/sections/.text").unwrap();
    let start = u64::from_str_radix(start.trim().trim_start_matches("0x"), 16).unwrap();
    let module = mapping("/modules/overlay.ko", start, 1 << 20, 0, None);
    let addresses: Vec<_> = own.iter().map(|(address, _)| *address).collect();
    write_samples(&scratch, another_machine(), &[module], &addresses);
    let bare = script(&scratch, &[]);
    bare.assert_unnamed("overlay.ko");
    bare.assert_says(&["warning", "the module overlay"]);
    let lines: String = functions
        .iter()
        .map(|(address, name)| format!("{address:x} t {name}\t[overlay]\n"))
        .collect();
    fs::write(scratch.path("kallsyms"), format!("{LINKED:x} T _text\n{lines}")).unwrap();
    for flags in [["--kallsyms", "kallsyms"], ["--symfs", "/"]] {
        let shown = script(&scratch, &flags);
        let named: Vec<_> =
            addresses.iter().zip(shown.leaves()).filter(|(_, name)| *name != UNKNOWN).collect();
        assert!(
            named.len() * 10 > addresses.len() * 9,
            "{flags:?} named {} of {}",
            named.len(),
            addresses.len()
        );
        for (address, name) in named {
            assert!(
                functions.contains(&(*address, name.into())),
                "{flags:?}: {name} is not at {address:x}"
            );
        }
    }
}
