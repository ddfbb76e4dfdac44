//! Events that are probes: how they are written, and where they sit.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use perfdata::attr::{kind, software};

use super::{Error, Spec, bad};
use crate::sys::kprobe;
use crate::sys::uprobe::Place;

const PREFIXES: [&str; 3] = ["uprobe:", "usdt:", "kprobe:"];
const FORMS: &str = "a probe is written uprobe:PATH:FUNCTION, usdt:PATH:NAME or kprobe:FUNCTION";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Probed {
    Function { path: PathBuf, name: String },
    Marker { path: PathBuf, name: String },
    KernelFunction(String),
}

#[derive(Debug, Clone)]
pub struct Probe {
    pub probed: Probed,
    /// Whoever can read symbols fills these in.
    pub sites: Arc<Sites>,
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        self.probed == other.probed
    }
}

#[derive(Debug)]
pub enum Sites {
    Files(Vec<FileSites>),
    Kernel(Vec<kprobe::Function>),
}

impl Sites {
    pub fn in_files(&self) -> &[FileSites] {
        if let Self::Files(files) = self { files } else { &[] }
    }
}

#[derive(Debug)]
pub struct FileSites {
    pub file: File,
    /// Each hit of these is an event, unless it comes by way of `loops` or `calls_of_parts`.
    pub entries: Vec<Place>,
    pub loops: Vec<Place>,
    pub calls_of_parts: Vec<Place>,
    /// Where the function ends. They are needed only beside `loops`.
    pub exits: Vec<Place>,
}

impl FileSites {
    pub fn has_reentries(&self) -> bool {
        !self.loops.is_empty() || !self.calls_of_parts.is_empty()
    }
}

pub fn is_probe(text: &str) -> bool {
    PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

pub(super) fn parse(text: &str) -> Result<Spec, Error> {
    // The name of a function may hold colons.
    let parts: Vec<_> = text.splitn(3, ':').map(str::trim).collect();
    let probed = match parts[..] {
        _ if parts.iter().any(|it| it.is_empty() || it.starts_with(':')) => None,
        ["uprobe", path, name] => Some(Probed::Function { path: path.into(), name: name.into() }),
        ["usdt", path, name] => Some(Probed::Marker { path: path.into(), name: name.into() }),
        ["kprobe", name] => Some(Probed::KernelFunction(name.into())),
        _ => None,
    };
    let (probed, sites) = (probed.ok_or_else(|| bad(text, FORMS))?, Sites::Files(Vec::new()));
    let probe = Some(Probe { probed, sites: sites.into() });
    Ok(Spec { probe, ..Spec::new(&parts.join(":"), kind::SOFTWARE, software::BPF_OUTPUT) })
}

/// The length of the probe that `list` starts with. Its slashes and its brackets' commas are its own.
pub(super) fn length(list: &str) -> usize {
    let mut depth = 0_u32;
    let ends = |byte: u8| {
        let is_end = depth == 0 && matches!(byte, b',' | b'}');
        depth += u32::from(b"(<[{".contains(&byte));
        depth = depth.saturating_sub(u32::from(b")>]}".contains(&byte)));
        is_end
    };
    // The angle of an operator opens nothing.
    let plain = list.replace("operator<<", "operator__").replace("operator<", "operator_");
    plain.bytes().position(ends).unwrap_or(list.len())
}
