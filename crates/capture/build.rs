//! Compiles each `bpf/NAME.bpf.c` into `$OUT_DIR/NAME.skel.rs`.

use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "find_clang.rs"]
mod find_clang;

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let clang = find_clang::find();
    for entry in fs::read_dir("bpf").expect("bpf/ is part of the crate") {
        let source = entry.expect("bpf/ is readable").path();
        let file_name = source.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if let Some(name) = file_name.strip_suffix(".bpf.c") {
            compile(&clang, &source, &out, name);
        }
    }
}

fn compile(clang: &Path, source: &Path, out: &Path, name: &str) {
    let built = libbpf_cargo::SkeletonBuilder::new()
        .source(source)
        .obj(out.join(format!("{name}.bpf.o")))
        .clang(clang)
        .clang_args(["-Wall", "-Werror", "-Ibpf"])
        .build_and_generate(out.join(format!("{name}.skel.rs")));
    if let Err(error) = built {
        eprintln!("cannot compile {}: {error:#}", source.display());
        std::process::exit(1);
    }
}
