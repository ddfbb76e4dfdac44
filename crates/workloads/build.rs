//! Compiles `c/NAME.c` into the program `$OUT_DIR/NAME`, and `bpf/NAME.bpf.c` into
//! `$OUT_DIR/NAME.bpf.o`.
//!
//! A line `// flags: ...` in a source adds compiler flags. Each line `// variant NAME: ...` builds
//! it once more, under that name and with those flags too. A program that includes a header from
//! `<bpf/...>` or has the flag `-lbpf` is linked to libbpf.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[path = "../capture/find_clang.rs"]
mod find_clang;

const SHARED_HEADERS: &str = "../capture/bpf/base.h";

fn main() {
    for watched in ["c", "bpf", SHARED_HEADERS] {
        println!("cargo::rerun-if-changed={watched}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let include = PathBuf::from(env::var_os("DEP_BPF_INCLUDE").expect("libbpf-sys exports it"));
    let clang = find_clang::find();

    for build in builds("c", ".c") {
        let mut command = Command::new(cc::Build::new().get_compiler().path());
        command.args(["-O2", "-g", "-Wall", "-Werror", "-pthread", "-fno-omit-frame-pointer"]);
        command.arg("-I").arg(&include).arg(&build.source).args(&build.flags);
        if build.text.contains("#include <bpf/") || build.flags.iter().any(|flag| flag == "-lbpf") {
            command.arg("-L").arg(include.parent().expect("libbpf.a is beside its headers"));
            let more = env::var_os("LIBBPF_SYS_LIBRARY_PATH").unwrap_or_default();
            for dir in env::split_paths(&more).filter(|dir| dir.is_dir()) {
                command.arg("-L").arg(dir);
            }
            command.args(["-l:libbpf.a", "-lelf", "-lz"]);
        }
        run(command, &build, &out.join(&build.name));
    }
    let arm = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "aarch64");
    for build in builds("bpf", ".bpf.c") {
        let mut command = Command::new(&clang);
        command.args(["-target", "bpf", "-O2", "-g", "-Wall", "-Werror", "-I../capture/bpf", "-c"]);
        command.arg(if arm { "-D__TARGET_ARCH_arm64" } else { "-D__TARGET_ARCH_x86" });
        command.arg("-I").arg(&include).arg(&build.source).args(&build.flags);
        run(command, &build, &out.join(format!("{}.bpf.o", build.name)));
    }
}

struct Build {
    name: String,
    source: PathBuf,
    text: String,
    flags: Vec<String>,
}

fn builds(dir: &str, suffix: &str) -> Vec<Build> {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let mut builds = Vec::new();
    for source in files(Path::new(dir)) {
        let file_name = source.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let Some(stem) = file_name.strip_suffix(suffix) else { continue };
        let text = fs::read_to_string(&source).expect("sources are UTF-8");
        let common = text.lines().find_map(|line| line.strip_prefix("// flags:")).unwrap_or("");
        let variants =
            text.lines().filter_map(|line| line.strip_prefix("// variant ")?.split_once(':'));
        for (name, extra) in std::iter::once((stem, "")).chain(variants) {
            let flags = [words(common), words(extra)].concat();
            builds.push(Build {
                name: name.into(),
                source: source.clone(),
                text: text.clone(),
                flags,
            });
        }
    }
    builds
}

fn files(dir: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Runs the compiler, unless the output is newer than the source and every header.
fn run(mut command: Command, build: &Build, output: &Path) {
    let modified = |path: &Path| fs::metadata(path).and_then(|meta| meta.modified()).ok();
    let headers = files(build.source.parent().expect("sources are in a folder"))
        .filter(|path| path.extension().is_some_and(|extension| extension == "h"));
    let inputs = headers.chain([build.source.clone(), SHARED_HEADERS.into(), "build.rs".into()]);
    if modified(output) > inputs.filter_map(|path| modified(&path)).max() {
        return;
    }
    let status = command.arg("-o").arg(output).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}
