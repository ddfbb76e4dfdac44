//! One load of an object, ready to run.

use std::borrow::Cow;
use std::os::fd::AsFd;

use super::hook::{self, Hook, Output, Ran};
use super::link_layer::ETHERNET_HEADER;
use super::ring::Ring;
use crate::object::LoadedObject;
use crate::sys::Cause;

/// What is done to a frame, for a program to see it as on a device.
#[derive(Clone, Copy, Default)]
pub struct Feed {
    /// A test run hides one Ethernet header from a socket filter.
    pub doubles_header: bool,
    /// Only the loopback device's address, which is zeros, makes it a packet for this host.
    pub is_for_host: bool,
}

impl Feed {
    fn apply(self, frame: &[u8]) -> Cow<'_, [u8]> {
        let mut frame = match frame.get(..ETHERNET_HEADER) {
            Some(header) if self.doubles_header => Cow::Owned([header, frame].concat()),
            Some(_) => Cow::Borrowed(frame),
            None => return frame.into(),
        };
        if self.is_for_host && frame[0] & 1 == 0 {
            frame.to_mut()[..6].fill(0);
        }
        frame
    }
}

pub struct Instance {
    pub object: LoadedObject,
    rings: Vec<Ring>,
    feed: Feed,
}

impl Instance {
    pub fn new(object: LoadedObject, feed: Feed) -> Result<Self, Cause> {
        Ok(Self { rings: Ring::all_of(&object)?, object, feed })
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
        hook::run(program.fd.as_fd(), &self.feed.apply(frame), repeat, output).map_err(|error| {
            Cause::without_fix(format!("the kernel refuses to run {}: {error}", program.code.name))
        })
    }
}
