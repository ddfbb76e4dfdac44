//! Where the names of a recording's code come from. Any thread can ask.

use std::path::PathBuf;

use perfdata::Features;
use symbols::bpf::BpfImages;
use symbols::{SearchOptions, Symbolizer};

use crate::Error;
use crate::interpreted::Interpreted;

pub struct Names {
    pub symbolizer: Symbolizer,
    pub bpf: BpfImages,
    pub(crate) interpreted: Interpreted,
}

impl Names {
    pub(crate) fn new(
        features: &Features,
        search: &SearchOptions,
        bpf_objects: &[PathBuf],
    ) -> Result<Self, Error> {
        let refused = |error: &dyn std::error::Error| Error::Options(error.to_string());
        let mut bpf = BpfImages::new(bpf_objects).map_err(|error| refused(&error))?;
        features.bpf_btfs.iter().for_each(|btf| bpf.add_btf(btf.clone()));
        features.bpf_programs.iter().for_each(|program| bpf.add_program(program.clone()));
        let symbolizer =
            Symbolizer::new(search.clone(), features).map_err(|error| refused(&error))?;
        Ok(Self { symbolizer, bpf, interpreted: Interpreted::default() })
    }
}
