//! `perfbee archive`.

use super::shell::{FAULTS, Shell, counts};
use crate::support::perfs;

/// A program whose names and lines are only in a debug file and a package of split DWARF.
const BUILD: &str = "mkdir build; cd build
    echo 'static inline void inner(volatile long *n) { while (++*n < 100000000); }
        __attribute__((noinline)) void outer(void) { volatile long n = 0; inner(&n); }
        int main(void) { outer(); }' >app.c
    gcc -O1 -gdwarf-4 -gsplit-dwarf -Wl,--build-id=$ID app.c -o app && dwp -e app && rm *.dwo
    objcopy --only-keep-debug app app.debug; strip app; objcopy --add-gnu-debuglink=app.debug app";

#[test]
fn an_archive_reads_the_same_where_nothing_else_is_left() {
    host_only!();
    for id in ["sha1", "none"] {
        let shell = Shell::new();
        shell.ok(&format!("ID={id}; {BUILD}"));
        let command = "sh -c 'build/app; cd build; jit dump 30 </dev/null'";
        shell.ok(&format!("perfbee record -g -e cpu-clock --bpf-capture user -- {command}"));
        let read = |file: &str| shell.ok(&format!("perfbee script --json -i {file}")).stdout;
        let before = read("perf.data");
        assert!(
            ["\"outer\"", "\"inner\"", "app.c", "compiled first"]
                .iter()
                .all(|it| before.contains(it)),
            "{before:.3000}"
        );

        shell.ok("perfbee archive; rm -r build .debug perf.data; mv perf.data.tar sent");
        assert_eq!(shell.ok("ls -A; stat -c %a sent").stdout, "sent\n600\n");
        assert!(read("sent") == before);
        for reader in ["report", "annotate outer", "export --format folded -o -"] {
            let ran = shell.ok(&format!("perfbee {reader} -i sent"));
            assert!(ran.stdout.contains("outer") && !ran.stderr.contains("not found"), "{ran:?}");
        }
        assert!(shell.ok("perfbee diff sent sent").stdout.contains("outer"));
        assert_eq!(shell.ok("ls -A").stdout, "sent\n");
    }
}

#[test]
fn perfs_recordings_are_archived_and_perf_reads_what_is_unpacked() {
    host_only!();
    for perf in perfs().iter().map(|perf| perf.display()) {
        let shell = Shell::new();
        shell.ok("cp $WORKLOADS/touch_pages app");
        shell.ok(&format!(
            "{perf} record -o perf.data -N -g -e page-faults -c 1 -- ./app first 100"
        ));
        shell.ok("perfbee archive -i perf.data -o - >sent; rm app perf.data");
        assert_eq!(shell.touches("sent"), counts(&[("first", 100)]));
        assert!(shell.ok("tar tf sent").stdout.contains(".debug/kallsyms\n"));
        let ran = shell.ok(&format!("tar xf sent; {perf} script -G -F ip,sym -i perf.data"));
        assert_eq!(ran.stdout.lines().filter(|line| line.ends_with(" touch")).count(), 100);
    }
}

#[test]
fn what_is_lacking_or_cut_short_is_told() {
    host_only!();
    let shell = Shell::new();
    shell.ok(&format!(
        "cp $WORKLOADS/touch_pages app; perfbee record -N {FAULTS} ./app a 9; rm app"
    ));
    let ran = shell.ok("perfbee archive");
    assert!(ran.stderr.contains("warning") && ran.stderr.contains("/app (not found"), "{ran:?}");
    for bytes in [100, 512, 1024, 5000] {
        shell.refuses(
            &format!("head -c {bytes} perf.data.tar >cut; perfbee report -i cut"),
            "cut short",
        );
    }
    shell.refuses("perfbee archive perf.data.tar", "an archive already");
    shell.refuses("perfbee archive -o perf.data", "the recording being read");
    shell.refuses("perfbee archive missing", "perfbee record");
    shell.refuses("perfbee archive .", "not a plain file");
}
