//! What compilers and linkers do to debug data. Each test asks about every byte of some code.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use perfdata::Features;
use synthetic::mapping;

use super::{UNKNOWN, script, shell, source_stacks, write_samples};
use crate::support::Scratch;

#[path = "../../../../capture/find_clang.rs"]
mod find_clang;

const LINKERS: [&str; 3] = ["bfd", "gold", "lld"];

/// It has location lists and range lists when optimized.
const INLINING: &str = "volatile long sink; struct cell { long n; } cell;
static inline __attribute__((always_inline)) void inner(long n) { while (n--) sink += n * cell.n; }
__attribute__((noinline)) void outer(long n) { inner(n); sink = n; }
int main(int count, char **words) { outer(count); return 0; }";

fn compilers() -> [String; 2] {
    ["gcc".into(), find_clang::find().to_str().unwrap().into()]
}

fn with_files(files: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    files.iter().for_each(|(name, text)| fs::write(scratch.path(name), text).unwrap());
    scratch
}

fn numbers(text: &str) -> Vec<u64> {
    let number = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap();
    text.split_whitespace().map(number).collect()
}

#[track_caller]
fn bounds(scratch: &Scratch, file: &str, function: &str) -> Range<u64> {
    let found =
        shell(scratch, &format!("nm -S {file} | awk '$4 == \"{function}\" {{ print $1, $2 }}'"));
    let [start, len] = numbers(&found)[..] else { panic!("{function} is at {found:?}") };
    start..start + len
}

/// Writes a recording with a sample at each of these addresses of the file.
fn sample(scratch: &Scratch, file: &str, addresses: impl Iterator<Item = u64>) {
    const BASE: u64 = 1 << 40;
    let code =
        shell(scratch, &format!("readelf -lW {file} | awk '/LOAD.* R E / {{ print $2, $3, $5 }}'"));
    let [offset, start, len] = numbers(&code)[..] else { panic!("{code}") };
    let path = scratch.path(file);
    let mapping = mapping(path.to_str().unwrap(), BASE + start, len, offset, None);
    let addresses: Vec<_> = addresses.map(|address| BASE + address).collect();
    let features = Features { arch: Some(std::env::consts::ARCH.into()), ..Features::default() };
    write_samples(scratch, features, &[mapping], &addresses);
}

/// The distinct frames of the samples, as in `inner a.c:2 < outer a.c:3`.
fn places(scratch: &Scratch) -> BTreeSet<String> {
    let describe = |frame: &serde_json::Value| {
        let name = frame["symbol"].as_str().unwrap();
        match frame["file"].as_str().zip(frame["line"].as_u64()) {
            Some((file, line)) => format!("{name} {}:{line}", file.rsplit('/').next().unwrap()),
            None => name.to_owned(),
        }
    };
    let stacks = source_stacks(scratch.ok(&["script", "--json"]));
    stacks.iter().map(|stack| stack.iter().map(describe).collect::<Vec<_>>().join(" < ")).collect()
}

fn places_in(scratch: &Scratch, function: &str) -> BTreeSet<String> {
    sample(scratch, "app", bounds(scratch, "app", function));
    places(scratch)
}

#[test]
fn discarded_code_lends_nothing_to_what_is_at_its_addresses() {
    host_only!();
    // Longer than the whole program, and followed by one that gold moves into it.
    let dead = r#"static inline __attribute__((always_inline)) void never(void) { asm(".fill 1500, 4, 0"); }
        void gone(void) { never(); never(); } void gone_too(void) { never(); }"#;
    let both = format!("{INLINING}\n{dead}");
    let plain = "void plain(void) { for (volatile int i = 0; i < 9; i++); }";
    let scratch = with_files(&[("dead.c", dead), ("a.c", &both), ("plain.c", plain)]);
    for compiler in compilers() {
        shell(
            &scratch,
            &format!(
                "{compiler} -O1 -g -fPIE -c -Dgone=lost -Dgone_too=lost_too dead.c
             {compiler} -O1 -g -fPIE -ffunction-sections -c a.c; {compiler} -fPIE -c plain.c"
            ),
        );
        for linker in LINKERS {
            shell(
                &scratch,
                &format!(
                    "gcc -pie -fuse-ld={linker} -Wl,--gc-sections,-u,plain dead.o a.o plain.o -o app"
                ),
            );
            assert_eq!(
                places_in(&scratch, "plain"),
                ["plain".into()].into(),
                "{compiler} {linker}"
            );
            let mut outer = places_in(&scratch, "outer");
            assert!(outer.remove("inner a.c:2 < outer a.c:3"), "{compiler} {linker} {outer:?}");
            outer.retain(|it| !["outer a.c:3", "outer", "inner < outer a.c:3"].contains(&&**it));
            assert!(outer.is_empty(), "{compiler} {linker} {outer:?}");
        }
    }
}

#[test]
fn split_dwarf_gives_what_whole_dwarf_does() {
    host_only!();
    let scratch = with_files(&[("a.c", INLINING)]);
    for compiler in compilers() {
        let build = |flags: &str, then: &str| {
            shell(
                &scratch,
                &format!(
                    "rm -rf app.dwp *.dwo; mkdir -p built; cd built
                 {compiler} -O2 {flags} -c ../a.c; gcc a.o -o ../app; cd ..; {then}"
                ),
            );
            places_in(&scratch, "outer")
        };
        let whole = build("-g", ":");
        assert!(whole.contains("inner a.c:2 < outer a.c:3"), "{whole:?}");
        for (flags, then) in [
            ("-gdwarf-5 -gsplit-dwarf -fdebug-types-section", ":"),
            ("-gdwarf-5 -gsplit-dwarf", "mv built/a.dwo ."),
            ("-g", &format!("{compiler} -O2 -gdwarf-4 -gsplit-dwarf -o app a.c")),
            ("-gdwarf-4 -gsplit-dwarf", "dwp -o app.dwp built/a.dwo; rm built/a.dwo"),
        ] {
            assert_eq!(build(flags, then), whole, "{compiler} {flags}");
            assert_eq!(script(&scratch, &[]).notices, "");
        }
        let stale = format!("cd built; {compiler} -O2 -g -gsplit-dwarf -Dinner=other -c ../a.c");
        let places = build("-g -gsplit-dwarf", &stale);
        assert!(places.iter().all(|place| !place.contains('<')), "{compiler} {places:?}");
        assert!(scratch.ok(&["script", "--json"]).stderr.contains("-gsplit-dwarf"));
    }
}

/// A function on lines 1 to 3, if it is first in its file.
fn twin(name: &str, storage: &str) -> String {
    format!(
        "extern volatile long sink; {storage} __attribute__((noinline)) void {name}(long n) {{
           for (long i = 0; i < n; i++) sink += i;
         }}\n"
    )
}

#[test]
fn a_folded_function_has_its_own_lines() {
    host_only!();
    let main = "volatile long sink; void first(long), second(long);
        int main(int n, char **words) { first(n); second(n); }";
    let (first, second) = (twin("first", ""), twin("second", ""));
    let scratch = with_files(&[
        ("main.c", main),
        ("first.c", &first),
        ("second.c", &second),
        ("one_two.c", &format!("{first}{second}")),
        ("two_one.c", &format!("{second}{first}")),
    ]);
    for (compiler, flags) in compilers().into_iter().zip(["-fno-ipa-icf", ""]) {
        shell(&scratch, &format!("{compiler} -O1 -g {flags} -ffunction-sections -c *.c"));
        for linker in ["gold", "lld"] {
            for (objects, file, lines) in [
                ("first.o second.o", "second.c", 1..=3),
                ("second.o first.o", "second.c", 1..=3),
                ("one_two.o", "one_two.c", 4..=6),
                ("two_one.o", "two_one.c", 1..=3),
            ] {
                shell(
                    &scratch,
                    &format!("gcc -fuse-ld={linker} -Wl,--icf=all main.o {objects} -o app"),
                );
                assert_eq!(bounds(&scratch, "app", "first"), bounds(&scratch, "app", "second"));
                let mut places = places_in(&scratch, "second");
                let case = format!("{compiler} {linker} {objects}: {places:?}");
                assert!(places.contains(&format!("second {file}:{}", lines.start() + 1)), "{case}");
                lines.for_each(|line| _ = places.remove(&format!("second {file}:{line}")));
                assert!(places.iter().all(|place| place == "second"), "{case}");
            }
        }
    }
    shell(&scratch, "gcc -fuse-ld=gold -Wl,--icf=all main.o first.o second.o -o app");
    sample(&scratch, "app", bounds(&scratch, "app", "second"));
    for view in [&["report", "--stdio", "--sort", "symbol,srcline"][..], &["annotate", "--stdio"]] {
        let ran = scratch.ok(view);
        assert!(ran.stdout.contains("second.c") && !ran.stdout.contains("first"), "{ran:?}");
        assert!(ran.stderr.contains("is shown under second"), "{ran:?}");
    }
}

#[test]
fn a_function_that_gcc_folded_has_its_first_line_and_an_alias_has_its_body() {
    host_only!();
    let source = format!(
        "{}{}{} void another_name(long) __attribute__((alias(\"body\"))); volatile long sink;
         int main(int n, char **words) {{ first(n); second(n); body(n); }}",
        twin("first", "static"),
        twin("second", "static"),
        twin("body", "").replace("+=", "-="),
    );
    let scratch = with_files(&[("a.c", &source)]);
    shell(&scratch, "gcc -O2 -g a.c -o app");
    assert_eq!(places_in(&scratch, "first"), ["second a.c:4".into()].into());
    assert!(places_in(&scratch, "body").contains("another_name a.c:8"));
    assert_eq!(scratch.ok(&["script", "--json"]).stderr, "");
}

#[test]
fn of_functions_that_rustc_merged_the_described_one_is_shown() {
    host_only!();
    let twin = |name| {
        format!("#[inline(never)] pub fn {name}(n: u64) {{ std::hint::black_box(n * 77); }}\n")
    };
    let scratch = with_files(&[("a.rs", &(twin("first") + &twin("longer_name")))]);
    // rustup finds its toolchain by the real home folder.
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["-O", "-g", "--crate-type=dylib", "-Cprefer-dynamic", "-o"]);
    crate::support::succeed(rustc.args([scratch.path("app"), scratch.path("a.rs")]));
    let symbols = shell(&scratch, "nm app | awk '/first|longer_name/ { print $1 }'");
    let [start, other] = numbers(&symbols)[..] else { panic!("{symbols}") };
    assert_eq!(start, other);
    sample(&scratch, "app", start..start + 1);
    let place = places(&scratch).pop_first().unwrap();
    assert!(["a::first a.rs:1", "a::longer_name a.rs:2"].contains(&&*place), "{place}");
}

const LIBRARY: &str = r#"int puts(const char *);
asm(".text; .globl sizeless; .type sizeless, %function; sizeless: nop; ret");
static __attribute__((noinline)) void hidden(void) { for (volatile int i = 0; i < 9; i++); }
void exported(void) { hidden(); puts(""); hidden(); }"#;

fn names(scratch: &Scratch, addresses: Range<u64>) -> Vec<String> {
    sample(scratch, "lib.so", addresses);
    let mut names: Vec<_> = script(scratch, &[]).leaves().into_iter().map(String::from).collect();
    names.dedup();
    names
}

#[test]
fn a_symbol_without_a_size_ends_with_its_code() {
    host_only!();
    let scratch = with_files(&[("lib.c", LIBRARY)]);
    for (flags, strip) in
        [("", "-s"), ("", "-x"), ("-fno-asynchronous-unwind-tables -fno-unwind-tables", "-s")]
    {
        shell(
            &scratch,
            &format!(
                "gcc -O2 -fno-toplevel-reorder {flags} -shared -fPIC lib.c -o whole; strip {strip} whole -o lib.so"
            ),
        );
        let start = numbers(&shell(&scratch, "nm whole | awk '/sizeless/ { print $1 }'"))[0];
        let end = bounds(&scratch, "whole", "exported").end;
        assert_eq!(
            names(&scratch, start..end),
            ["sizeless", UNKNOWN, "exported"],
            "{flags} {strip}"
        );
        assert_eq!(
            names(&scratch, bounds(&scratch, "whole", "hidden")),
            [UNKNOWN],
            "{flags} {strip}"
        );
    }
}

#[test]
fn a_file_without_section_headers_keeps_its_exports_stubs_and_bounds() {
    host_only!();
    let scratch = with_files(&[("lib.c", LIBRARY)]);
    for (linker, hash) in LINKERS.into_iter().zip(["gnu", "sysv", "gnu"]) {
        shell(
            &scratch,
            &format!(
                "gcc -O2 -shared -fPIC -fuse-ld={linker} -Wl,--hash-style={hash} lib.c -o whole; strip whole -o lib.so"
            ),
        );
        let stub =
            numbers(&shell(&scratch, "objdump -d whole | awk '/<puts@plt>:/ { print $1 }'"))[0];
        let mut file = fs::read(scratch.path("lib.so")).unwrap();
        // e_shoff, then e_shnum and e_shstrndx.
        file[40..48].fill(0);
        file[60..64].fill(0);
        fs::write(scratch.path("lib.so"), file).unwrap();
        let hidden = bounds(&scratch, "whole", "hidden");
        let addresses = bounds(&scratch, "whole", "exported").chain(stub..stub + 16);
        sample(&scratch, "lib.so", addresses.chain(hidden.clone()));
        let expected =
            ["exported".into(), "puts@plt".into(), format!("lib.so+{:#x}", hidden.start)];
        assert_eq!(places(&scratch), expected.into(), "{linker}");
    }
}

#[test]
fn a_stripped_function_is_one_row_and_one_frame() {
    host_only!();
    let scratch = with_files(&[("a.c", INLINING)]);
    // In the second, addresses are not offsets, and the unwind table has no index.
    for flags in ["-pie -fPIE", "-static -Wl,--no-eh-frame-hdr"] {
        shell(
            &scratch,
            &format!("gcc -O1 -Wl,--build-id {flags} a.c -o whole; strip whole -o app"),
        );
        let functions = ["outer", "main"].map(|name| bounds(&scratch, "whole", name));
        sample(&scratch, "app", functions.clone().into_iter().flatten());
        let expected = functions.map(|it| (format!("app+{:#x}", it.start), it.end - it.start));

        let report = scratch.ok(&["report", "--stdio", "-q", "-n", "--sort", "symbol"]).stdout;
        assert_eq!(report.matches('%').count(), 2, "{report}");
        let folded = scratch.ok(&["export", "--format", "folded"]).stdout;
        assert_eq!(folded.matches("made-up;").count(), 2, "{folded}");
        let diff = scratch.ok(&["diff", "--json", "perf.data", "perf.data"]).stdout;
        for (name, len) in &expected {
            assert!(report.contains(&format!(" {len}  [.] {name}")), "{report}");
            assert!(folded.contains(&format!(";{name} {}\n", len * synthetic::PERIOD)), "{folded}");
            assert!(diff.contains(name), "{diff}");
            let listing = scratch.ok(&["annotate", "--stdio", name]).stdout;
            assert!(listing.contains("ret"), "{listing}");
        }
        let main = scratch.ok(&["annotate", "--stdio", &expected[1].0]).stdout;
        assert!(main.contains(&expected[0].0), "the call has no name: {main}");
        script(&scratch, &[]).assert_unnamed("/app");
    }
}

#[test]
fn stripped_functions_that_moved_in_a_new_build_did_not_grow() {
    host_only!();
    let moved = format!("void added(void) {{}}\n{INLINING}");
    let scratch = with_files(&[("old.c", INLINING), ("new.c", &moved)]);
    for side in ["old", "new"] {
        let build = format!("mkdir {side}; gcc -O1 {side}.c -o whole; strip whole -o {side}/app");
        shell(&scratch, &build);
        let start = bounds(&scratch, "whole", "outer").start;
        sample(&scratch, &format!("{side}/app"), std::iter::repeat_n(start, 1000));
        shell(&scratch, &format!("mv perf.data {side}.data"));
    }
    let diff = scratch.ok(&["diff", "--json", "--fail-above", "5", "old.data", "new.data"]);
    let functions = diff.json()["functions"].as_array().unwrap().clone();
    assert!(matches!(&functions[..], [only] if only["symbol"] == UNKNOWN), "{functions:?}");
    assert!(diff.stderr.contains("stripped functions of app are compared as one"), "{diff:?}");
}

#[test]
fn instances_of_a_template_that_lld_folded_keep_their_calls_lines() {
    host_only!();
    let source = "volatile long sink; inline void inner(long n) { while (n--) sink += n; }
        template <int N> __attribute__((noinline)) void outer(long n) {
          inner(n);
        }
        int main(int n, char **) { outer<1>(n); outer<22>(n); }";
    let scratch = with_files(&[("a.cc", source)]);
    shell(&scratch, "g++ -O1 -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all a.cc -o app");
    let places = places_in(&scratch, "_Z5outerILi1EEvl");
    assert!(places.contains("inner(long) a.cc:1 < void outer<22>(long) a.cc:3"), "{places:?}");
}
