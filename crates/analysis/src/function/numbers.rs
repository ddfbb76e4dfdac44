//! Numbers for functions, so that a sum can be an index into a vector.

use std::ops::{Index, Range};

use super::{FramePolicy, Function};
use crate::{LocationId, Numbering, Recording, slot};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);

impl FunctionId {
    /// Ids count up from 0, in the order that the functions were first asked about.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The functions at the locations of one profile, each looked up once.
#[derive(Default)]
pub struct Functions {
    policy: FramePolicy,
    all: Numbering<Function>,
    /// By location.
    charged: Vec<Option<FunctionId>>,
    /// By location: where `frames` has its functions.
    ranges: Vec<Range<u32>>,
    frames: Vec<FunctionId>,
}

impl Functions {
    pub fn new(policy: FramePolicy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// The function whose own cost a sample at a location is.
    #[inline]
    pub fn charged(&mut self, recording: &Recording, at: LocationId) -> FunctionId {
        *slot(&mut self.charged, at.index()).get_or_insert_with(|| {
            let frame = self.policy.charged(recording, at, false);
            FunctionId(self.all.index_of(&Function::of(recording, at, &frame)))
        })
    }

    /// The function of each frame at a location, the innermost first.
    #[inline]
    pub fn at(&mut self, recording: &Recording, at: LocationId) -> &[FunctionId] {
        let range = slot(&mut self.ranges, at.index());
        if range.end == 0 {
            range.start = self.frames.len() as u32;
            for frame in self.policy.frames(recording, at, false).iter() {
                let function = Function::of(recording, at, frame);
                self.frames.push(FunctionId(self.all.index_of(&function)));
            }
            range.end = self.frames.len() as u32;
        }
        &self.frames[range.start as usize..range.end as usize]
    }

    pub(crate) fn id(&mut self, function: &Function) -> FunctionId {
        FunctionId(self.all.index_of(function))
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.all.values[id.index()]
    }
}
