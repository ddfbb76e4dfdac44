//! The packages, and what `cargo install` builds. `make test-dist` makes them and runs these.

use std::fs;
use std::path::{Path, PathBuf};

use super::does_the_main_job;
use crate::support::{Scratch, succeed};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ARCH: &str = std::env::consts::ARCH;

fn named_by(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

fn dynamic_section(scratch: &Scratch, binary: &Path) -> String {
    succeed(scratch.command("readelf").arg("-d").arg(binary)).stdout
}

/// Checks what both packages have under their prefix, and returns the third-party licences.
fn has_its_manual(prefix: &Path) -> String {
    for file in [
        "lib/systemd/system/perfbee.service",
        "share/bash-completion/completions/perfbee",
        "share/doc/perfbee/LICENSE-MIT",
        "share/doc/perfbee/docs/install.md",
        "share/fish/vendor_completions.d/perfbee.fish",
        "share/man/man1/perfbee-record.1.gz",
        "share/zsh/vendor-completions/_perfbee",
    ] {
        assert!(fs::metadata(prefix.join(file)).is_ok_and(|file| file.len() > 0), "{file}");
    }
    let licences = fs::read_to_string(prefix.join("share/doc/perfbee/THIRD-PARTY")).unwrap();
    assert!(licences.contains("libbpf/LICENSE.BSD-2-Clause") && licences.contains("== clap "));
    licences
}

#[test]
fn the_deb_does_the_main_job() {
    let Some(dist) = named_by("PERFBEE_DIST") else { skip!("needs-packages") };
    let scratch = Scratch::new();
    let arch = if ARCH == "x86_64" { "amd64" } else { "arm64" };
    let deb = dist.join(format!("perfbee_{VERSION}_{arch}.deb"));
    succeed(scratch.command("dpkg-deb").arg("-x").arg(&deb).arg("."));
    let perfbee = scratch.path("usr/bin/perfbee");
    assert!(dynamic_section(&scratch, &perfbee).contains("libelf.so.1"));
    let depends = succeed(scratch.command("dpkg-deb").arg("-f").arg(&deb).arg("Depends")).stdout;
    assert!(depends.contains("libelf1"), "{depends}");
    has_its_manual(&scratch.path("usr"));
    does_the_main_job(&perfbee);
}

#[test]
fn the_tarball_does_the_main_job() {
    let Some(dist) = named_by("PERFBEE_DIST") else { skip!("needs-packages") };
    let scratch = Scratch::new();
    let name = format!("perfbee-{VERSION}-{ARCH}-linux");
    succeed(scratch.command("tar").arg("-xf").arg(dist.join(format!("{name}.tar.gz"))));
    let perfbee = scratch.path(&name).join("bin/perfbee");
    assert!(!dynamic_section(&scratch, &perfbee).contains("NEEDED"));
    assert!(has_its_manual(&scratch.path(&name)).contains("GNU LESSER GENERAL PUBLIC LICENSE"));
    does_the_main_job(&perfbee);
}

#[test]
fn the_sources_of_the_lgpl_libraries_are_beside_the_tarball() {
    let Some(dist) = named_by("PERFBEE_DIST") else { skip!("needs-packages") };
    let sources = dist.join(format!("perfbee-{VERSION}-sources.tar"));
    let listed = succeed(Scratch::new().command("tar").arg("-tf").arg(sources)).stdout;
    for part in ["/elfutils_", "/glibc_", "/perfbee.tar"] {
        assert!(listed.contains(part), "{listed}");
    }
}

#[test]
fn cargo_install_does_the_main_job() {
    let Some(root) = named_by("PERFBEE_INSTALLED") else { skip!("needs-packages") };
    does_the_main_job(&root.join("bin/perfbee"));
}
