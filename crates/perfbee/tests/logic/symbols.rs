//! Names and lines of a process's own code.

use perfdata::extension::MachineRecord;
use perfdata::features::BuildId;
use synthetic::{Binary, Synthetic, mapping};

use crate::common::Scratch;

#[test]
fn a_frame_has_its_line_and_the_functions_inlined_there() {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let inlined = "mix:1 in hash:2 in work:12";
    file.map(&Binary::write(scratch.path("app"), &["main:5", "work:11", inlined]));
    file.map(&Binary::write(scratch.path("libc.so"), &["start"]));
    file.samples(1, &["page_fault", inlined, "main", "start"]).save(scratch.path("perf.data"));
    let ran = scratch.ok(&["script", "-F", "sym,srcline", "--inline"]);
    let shown = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let expected = "page_fault [kernel.kallsyms][ffffffff81000010] mix app.c:1 (inlined) \
        hash app.c:2 (inlined) work app.c:12 main app.c:5 start libc.so[1008]";
    assert_eq!((&*shown, &*ran.stderr), (expected, ""));
}

#[test]
fn a_build_id_that_comes_after_the_samples_is_checked_too() {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let path = Binary::write(scratch.path("app"), &["main"]).path;
    file.mmap(mapping(&path, 0x10000, 0x10000, 0, None));
    // More than the reader hands over at once.
    (0..50_000).for_each(|_| _ = file.sample_at(&[0x11008]).finish_round());
    let entry = BuildId { id: vec![7; 20], path: path.clone().into_bytes(), ..BuildId::default() };
    file.machine(MachineRecord::BuildId(entry)).save(scratch.path("perf.data"));
    let said = scratch.ok(&["script", "-F", "ip,sym", "--symfs", "/"]).stderr;
    let parts = ["warning", "came only after its samples", &path];
    assert!(said.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{said}");
}
