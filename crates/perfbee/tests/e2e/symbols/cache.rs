//! What the recorder copies to the build-id cache, and what it does not.

use std::fs;

use super::{
    CALLERS_SOURCE, assert_has_inlined_frames, build_id, install, record, record_until, recorder,
    script, shell,
};
use crate::support::{Scratch, succeed, workload};

/// The program works or sleeps in `libleaf.so`, called from `libcaller.so`. `libidle.so` never runs.
fn build_libraries() -> Scratch {
    let scratch = Scratch::new();
    let sources = [
        (
            "leaf",
            "#include <time.h>
          #include <unistd.h>
          void in_leaf(void) { char c; for (long end = clock() + 60000; clock() < end;)
            for (volatile int i = 0; i < 900000; i++); while (read(0, &c, 1) > 0); }",
        ),
        ("caller", "void in_leaf(void); void in_caller(void) { in_leaf(); }"),
        ("idle", "void in_idle(void) {}"),
        ("main", "void in_caller(void); int main(void) { in_caller(); }"),
    ];
    sources
        .iter()
        .for_each(|(name, text)| fs::write(scratch.path(&format!("{name}.c")), text).unwrap());
    // Without start-up code, nothing in a library runs unless it is called.
    shell(
        &scratch,
        "for it in leaf caller idle; do gcc -nostartfiles -shared -fPIC $it.c -o lib$it.so; done
         gcc main.c -Wl,--no-as-needed,-z,now ./libcaller.so ./libleaf.so ./libidle.so -o app",
    );
    scratch
}

fn is_cached(scratch: &Scratch, source: &str) -> bool {
    !shell(scratch, &format!("grep -rl {source}.c .debug || true")).is_empty()
}

#[test]
fn holds_what_samples_and_their_callers_touch_and_nothing_else() {
    host_only!();
    let built = build_libraries();
    let options: [&[&str]; 4] = [&[], &["-g"], &["--call-graph", "dwarf"], &["-g", "--overwrite"]];
    for options in options {
        let scratch = Scratch::new();
        shell(&scratch, &format!("cp {0}/app {0}/*.so .", built.dir().display()));
        let input = "until grep -qs leaf.c .debug/.copies/*/elf; do sleep 0.02; done";
        record(&scratch, options, &["sh", "-ec", &format!("{input} | ./app; rm app *.so")]);
        let shown = script(&scratch, &[]);
        let stack = shown.samples_in("in_leaf")[0];
        let has_caller = stack.iter().any(|frame| frame.symbol == "in_caller");
        assert_eq!(has_caller, !options.is_empty(), "{options:?}: {stack:?}");
        assert!(!is_cached(&scratch, "idle"), "{options:?}");
    }
}

#[test]
fn holds_a_binary_that_is_seen_only_off_the_cpu() {
    host_only!();
    let scratch = Scratch::new();
    fs::write(
        scratch.path("a.c"),
        "#include <unistd.h>\nint main(void) { char c; usleep(50000); read(0, &c, 1); }",
    )
    .unwrap();
    shell(&scratch, "gcc -static a.c -o app");
    // The event never fires.
    let record = "record -e alignment-faults:u --call-graph dwarf --off-cpu --off-cpu-thresh 0";
    let command =
        "until ls .debug$(pwd -P)/app/*/elf >/dev/null 2>&1; do sleep 0.02; done | ./app; rm app";
    succeed(scratch.perfbee(&record.split(' ').collect::<Vec<_>>()).args(["sh", "-c", command]));
    assert!(
        script(&scratch, &[]).frames().any(|it| it.symbol == "main" && it.dso.ends_with("/app"))
    );
}

#[test]
fn holds_the_debug_files_of_a_container_that_has_gone() {
    host_only!();
    let link = "objcopy --add-gnu-debuglink=linked app";
    let split = "objcopy --only-keep-debug app linked; strip app";
    let by_id = "/usr/lib/debug/.build-id/$(echo $id | sed 's,..,&/,').debug";
    let dwz = format!(
        "objcopy --only-keep-debug {} other; dwz -m shared -M /usr/lib/debug/.dwz/shared linked other",
        workload("callers_rebuilt")
    );
    let dwp = format!(
        "gcc -gdwarf-4 -gsplit-dwarf -c -o a.o {CALLERS_SOURCE}; gcc -pthread -o app a.o
         dwp -o app.dwp a.dwo; rm a.dwo"
    );
    for (program, prepare, place) in [
        ("callers_no_id", format!("{split}; {link}"), "put linked root/.debug/linked".into()),
        ("callers", format!("{split}; {link}"), "put linked /usr/lib/debug$PWD/root/linked".into()),
        // The link leads elsewhere outside the container.
        ("callers", split.into(), format!("put linked root/x; ln -s $PWD/root/x l; put l {by_id}")),
        (
            "callers",
            format!("{split}; {dwz}"),
            format!("put linked {by_id}; put shared /usr/lib/debug/.dwz/shared"),
        ),
        ("callers", dwp, "put app.dwp root/app.dwp".into()),
    ] {
        let scratch = Scratch::new();
        install(&scratch, program, "app");
        shell(&scratch, &format!("mkdir root; {prepare}"));
        let inside = format!(
            "mount -t tmpfs none root; mount -t tmpfs none /usr/lib/debug; id={}
             put() {{ mkdir -p $(dirname $2); mv $1 $2; }}
             {place}; mv app root; exec $PWD/root/$0 plain 60",
            build_id(&scratch, "app")
        );
        record_until(&scratch, "/root/app", &[], &["unshare", "-m", "sh", "-ec", &inside, "app"]);
        assert_has_inlined_frames(scratch.ok(&["script", "--json"]));
    }
}

#[test]
fn follows_no_link_that_another_user_made() {
    host_only!();
    for link in [".debug", ".debug/.copies", ".debug/.build-id"] {
        let scratch = Scratch::new();
        install(&scratch, "callers", "app");
        shell(
            &scratch,
            &format!(
                "mkdir -p private $(dirname {link}); ln -s $PWD/private {link}; chown -h 1000 {link}"
            ),
        );
        let ran = succeed(&mut recorder(&scratch, &[], &["./app", "plain", "60"]));
        assert_eq!(fs::read_dir(scratch.path("private")).unwrap().count(), 0, "{link}");
        assert!(ran.stderr.contains("is a link that may lead anywhere"), "{}", ran.stderr);
        script(&scratch, &[]).samples_in("burn");
    }
}
