//! Real compilers and runtimes. The runtimes run in a container, which takes their maps with it.

use std::fs;
use std::process::Command;

use super::{
    CONTAINER, FEWEST_SAMPLES, Frame, Shown, record, record_until, script, shell, source_stacks,
};
use crate::support::{Scratch, succeed};

const CPP: &str = "
#include <ctime>
namespace hive {
volatile unsigned long sink;
template <class T, int N> struct Cell {
  __attribute__((noipa)) void fill(const T *, long &) const { for (int i = 0; i < 1000000; i++) sink = i; }
};
}
int main() { long n; while (clock() < 60000) hive::Cell<char, 6>().fill(nullptr, n); }";

const RUST: &str = "
struct Hive<T>(T);
trait Fly { fn fly(&self); }
impl<T> Fly for Hive<T> {
    #[inline(never)]
    fn fly(&self) { for turn in 0..400_000_000_u64 { std::hint::black_box(turn); } }
}
fn main() { Hive(1_u8).fly() }";

const GO: &str = "package main
type hive struct{ sum uint64 }
//go:noinline
func (h *hive) fill() { for i := uint64(0); i < 200000000; i++ { h.sum = h.sum*3 + i } }
func main() { new(hive).fill() }";

const JAVASCRIPT: &str = "function hotLoop() { let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum * 3 + i) | 0; return sum; }
const start = process.cpuUsage();
while (process.cpuUsage(start).user < 200000) hotLoop();
require('fs').readFileSync(0);";

const JAVA: &str = "public class Hive {
  static volatile int sink;
  static void hotLoop() { for (int i = 0; i < 10000; i++) sink = i; }
  public static void main(String[] none) throws Exception {
    for (int i = 0; i < 5000; i++) hotLoop();
    System.in.read();
  }
}";

const PYTHON: &str = "import sys, time
def inner():
    for i in range(100000): pass
def outer():
    end = time.process_time() + 0.1
    while time.process_time() < end: inner()
outer()
sys.stdin.read()
";

fn with_source(name: &str, text: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("image")).unwrap();
    fs::write(scratch.path("image").join(name), text).unwrap();
    scratch
}

fn in_container(scratch: &Scratch, seen: &str, options: &[&str], command: &[&str]) -> Shown {
    record_until(scratch, seen, options, &[&CONTAINER[..], command].concat());
    script(scratch, &[])
}

#[track_caller]
fn assert_hot(shown: &Shown, part: &str) {
    let hot = shown.leaves().into_iter().filter(|leaf| leaf.contains(part)).count();
    assert!(hot >= FEWEST_SAMPLES, "{:?}\n{}", shown.leaves(), shown.notices);
}

#[test]
fn cpp_names() {
    host_only!();
    let scratch = with_source("hive.cc", CPP);
    shell(&scratch, "g++ -O1 -o app image/hive.cc");
    record(&scratch, &["-N"], &["./app"]);
    script(&scratch, &[]).samples_in("hive::Cell<char, 6>::fill(char const*, long&) const");
    script(&scratch, &["--no-demangle"]).samples_in("_ZNK4hive4CellIcLi6EE4fillEPKcRl");
}

#[test]
fn rust_names() {
    host_only!();
    let scratch = with_source("hive.rs", RUST);
    // rustup finds its toolchain by the real home folder.
    let options = ["-O", "-Csymbol-mangling-version=v0", "-o"];
    succeed(
        Command::new("rustc")
            .args(options)
            .args([scratch.path("app"), scratch.path("image/hive.rs")]),
    );
    record(&scratch, &["-N"], &["./app"]);
    script(&scratch, &[]).samples_in("<hive::Hive<u8> as hive::Fly>::fly");
}

#[test]
fn a_stripped_go_binary_has_names_lines_and_callers() {
    host_only!();
    let scratch = with_source("hive.go", GO);
    for flags in ["", "-buildmode=pie"] {
        shell(&scratch, &format!("go build {flags} -ldflags='-s -w' -o app image/hive.go"));
        record_until(&scratch, "FileStamp", &["-g"], &["./app"]);
        fs::remove_file(scratch.path("app")).unwrap();
        let shown = script(&scratch, &[]);
        for stack in shown.samples_in("main.(*hive).fill") {
            assert!(stack.iter().any(|frame| frame.symbol == "runtime.main"), "{stack:#?}");
        }
        let stacks = source_stacks(scratch.ok(&["script", "--json"]));
        let leaf = stacks
            .iter()
            .map(|stack| &stack[0])
            .find(|leaf| leaf["symbol"] == "main.(*hive).fill")
            .unwrap();
        assert!(
            leaf["file"].as_str().unwrap().ends_with("/hive.go") && leaf["line"] == 4,
            "{leaf}"
        );
    }
}

#[test]
fn assembly_in_a_stripped_go_binary_is_unwound_to_its_goroutines_entry() {
    host_only!();
    let source = r#"package main
import ("crypto/sha512"; "time")
//go:noinline
func hash(data []byte) { sha512.Sum512(data) }
func main() {
    data := make([]byte, 1<<20)
    for start, n := time.Now(), 0; n < 30 || time.Since(start) < 100*time.Millisecond; n++ { hash(data) }
}"#;
    let scratch = with_source("hash.go", source);
    shell(&scratch, "go build -ldflags='-s -w' -o app image/hash.go");
    super::record(&scratch, &["--call-graph", "dwarf"], &["./app"]);
    let shown = script(&scratch, &[]);
    let hashing: Vec<_> =
        shown.stacks.iter().filter(|it| it[0].symbol.contains("sha512.block")).collect();
    assert!(hashing.len() >= super::FEWEST_SAMPLES, "{:?}", shown.leaves());
    for stack in hashing {
        let names: Vec<_> = stack.iter().map(|frame| frame.symbol.as_str()).collect();
        assert!(
            names.ends_with(&["main.hash", "main.main", "runtime.main", "runtime.goexit"]),
            "{names:?}"
        );
    }
}

#[test]
fn node_by_its_map_and_by_its_jitdump() {
    host_only!();
    let scratch = with_source("hive.js", JAVASCRIPT);
    let node = |seen, flags: &[&str]| {
        in_container(&scratch, seen, &[], &[&["node"], flags, &["hive.js"]].concat())
    };
    node("JitFiles", &[]).assert_says(&["no names for JIT-compiled code", "--perf-basic-prof"]);
    assert_hot(&node("JitFiles", &["--perf-basic-prof"]), "hotLoop");

    assert_hot(&node(".dump\0", &["--perf-prof"]), "hotLoop");
    let stacks = source_stacks(scratch.ok(&["script", "--json"]));
    let hot = stacks
        .iter()
        .map(|stack| &stack[0])
        .filter(|leaf| leaf["symbol"].as_str().unwrap().contains("hotLoop"));
    // Node.js 20 often writes freed memory in place of the file's name, and then has no lines.
    for leaf in hot.filter(|leaf| !leaf["file"].is_null()) {
        assert!(
            leaf["file"].as_str().unwrap().ends_with("/hive.js") && leaf["line"] == 1,
            "{leaf}"
        );
    }
}

#[test]
fn the_jvm_by_the_map_that_it_writes_as_it_exits() {
    host_only!();
    let scratch = with_source("Hive.java", JAVA);
    shell(&scratch, "javac -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData image/Hive.java");
    let java = |flags: &[&str]| {
        let command = [&["java", "-Xbatch", "-XX:TieredStopAtLevel=1"], flags, &["Hive"]].concat();
        in_container(&scratch, "JitFiles", &[], &command)
    };
    let flags =
        ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:+PreserveFramePointer"];
    java(&[]).assert_says(&["no names for JIT-compiled code", &flags.join(" ")]);
    assert_hot(&java(&flags), "Hive.hotLoop()");
}

#[test]
fn python_functions_are_callers_even_without_frame_pointers() {
    host_only!();
    let Some(python) = crate::python::installed("3.12") else { skip!("needs-python") };
    let python = python.as_str();
    let scratch = with_source("hive.py", PYTHON);
    record(&scratch, &["-N"], &[python, "-S", "image/hive.py"]);
    script(&scratch, &[]).assert_says(&["Python functions have no names", "-X perf"]);

    let shown = in_container(
        &scratch,
        "JitFiles",
        &["--call-graph", "dwarf"],
        &[python, "-S", "-X", "perf", "hive.py"],
    );
    let in_python = |stack: &Vec<Frame>| -> Vec<String> {
        stack
            .iter()
            .filter_map(|frame| Some(frame.symbol.strip_prefix("py::")?.split_once(':')?.0.into()))
            .collect()
    };
    let whole =
        shown.stacks.iter().filter(|stack| in_python(stack) == ["inner", "outer", "<module>"]);
    assert!(whole.count() >= FEWEST_SAMPLES, "{:#?}", shown.stacks.get(shown.stacks.len() / 2));
    assert!(!shown.notices.contains("Python functions"), "{}", shown.notices);
}
