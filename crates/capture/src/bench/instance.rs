//! One load of an object, ready to run.

use std::os::fd::AsFd;

use super::hook::{self, Hook, Output, Ran};
use super::ring::Ring;
use crate::object::LoadedObject;
use crate::sys::Cause;

pub struct Instance {
    pub object: LoadedObject,
    rings: Vec<Ring>,
}

impl Instance {
    pub fn new(object: LoadedObject) -> Result<Self, Cause> {
        Ok(Self { rings: Ring::all_of(&object)?, object })
    }

    pub fn run(&self, frame: &[u8]) -> Result<Ran, Cause> {
        self.run_with(frame, 1, None)
    }

    pub fn run_with(
        &self,
        frame: &[u8],
        repeat: u32,
        output: Option<(Hook, &mut Output)>,
    ) -> Result<Ran, Cause> {
        self.rings.iter().for_each(Ring::drain);
        let program = &self.object.programs()[0];
        hook::run(program.fd.as_fd(), frame, repeat, output).map_err(|error| {
            Cause::without_fix(format!("the kernel refuses to run {}: {error}", program.code.name))
        })
    }
}
