//! Brings what the next samples will need into the processor's cache.
//!
//! Resolving a sample waits for memory several times in a row: for its record, which another core
//! read, and for the tables of its addresses. Short loops over many samples let those waits
//! overlap. Nothing here changes a result.

use std::hint::black_box;

use perfdata::attr::field;
use perfdata::record::{kind, misc};
use perfdata::{Batch, Words};

use super::resolve::Resolver;
use crate::{LocationId, Recording};

pub const RECORDS: usize = 64;
const CACHE_LINE: usize = 64;
/// The processor follows a longer record by itself.
const MOST_BYTES: usize = 4 * CACHE_LINE;

impl Resolver {
    /// For [`RECORDS`] records from `first` on. `expect` gets each sampled location that is known.
    pub fn look_ahead(
        &self,
        batch: &Batch,
        first: usize,
        recording: &Recording,
        expect: &mut impl FnMut(&mut dyn Iterator<Item = LocationId>),
    ) {
        let records = || (first..first + RECORDS).map_while(|index| batch.get(index));
        let wanted = if self.wants_callers { MOST_BYTES } else { CACHE_LINE };
        for body in records().map(|record| record.raw.body) {
            let last = body.len().min(wanted).saturating_sub(1);
            for at in (0..last).step_by(CACHE_LINE).chain([last]) {
                black_box(body.get(at).copied());
            }
        }

        let mut places = [None; RECORDS];
        let samples = records().filter(|record| record.raw.kind == kind::SAMPLE);
        for (record, place) in samples.zip(&mut places) {
            let Some(event) = batch.header.events.get(record.event) else { continue };
            // The address and then the process come first in a sample, after its id.
            let at = usize::from(event.attr.samples(field::IDENTIFIER));
            let words = Words::new(record.raw.body);
            let mappings = match record.raw.misc & misc::MODE_MASK {
                misc::KERNEL => Some(&self.kernel.lasting),
                _ => words.get(at + 1).and_then(|task| self.tasks.mappings(task as u32)),
            };
            // A call chain mostly ends its sample. Without frame pointers, it ends in stray data.
            let outermost = words.get(words.len().wrapping_sub(1)).unwrap_or(0);
            *place = mappings.zip(words.get(at)).map(|(mappings, ip)| (mappings, ip, outermost));
        }
        for &(mappings, ip, outermost) in places.iter().flatten() {
            mappings.touch(ip, false);
            if self.wants_callers {
                mappings.touch(outermost, true);
                self.binaries.touch_unmapped(outermost, recording);
            }
        }
        expect(&mut places.iter().flatten().filter_map(|place| place.0.resolved(place.1, false)));
    }
}
