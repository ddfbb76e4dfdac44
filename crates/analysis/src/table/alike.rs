//! Sampled addresses that a call graph cannot tell apart. With one of them standing for all, a
//! profile has a stack for each path of calls, and not for each instruction at its end.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::numbers::{CellNumbers, Job};
use crate::{LocationId, slot};

/// The place that a sample is charged to, and the place, name and kind of each frame.
type Looks = (u32, Vec<(u32, Arc<str>, bool)>);

/// Shared by all threads.
#[derive(Default)]
pub(super) struct Alike(Mutex<FxHashMap<Looks, LocationId>>);

impl Alike {
    /// `known` is what this thread has been told, by location.
    #[inline]
    pub fn stand_in(
        &self,
        job: &Job<'_>,
        (places, known): (&mut CellNumbers, &mut Vec<Option<LocationId>>),
        at: LocationId,
    ) -> LocationId {
        *slot(known, at.index()).get_or_insert_with(|| match looks(job, places, at) {
            Some(looks) => *self.0.lock().entry(looks).or_insert(at),
            None => at,
        })
    }
}

/// `None` for code without a name, which is shown by its address.
fn looks(job: &Job<'_>, places: &mut CellNumbers, at: LocationId) -> Option<Looks> {
    let frames = job.query.policy.frames(job.recording, at, false);
    let shown = places.of_frames(job, at).iter().zip(frames.iter());
    let shown = shown.map(|(&place, frame)| Some((place, frame.symbol.clone()?, frame.inlined)));
    let shown = shown.collect::<Option<_>>()?;
    Some((places.find_leaf(job, at), shown))
}
