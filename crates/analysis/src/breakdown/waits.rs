//! Where threads were off the CPU, why, and for how long.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::function::{Function, Functions};
use crate::waits::{self, Lengths};
use crate::{LocationId, Selected, Total};

pub struct WaitSite {
    pub reason: &'static str,
    pub comm: Arc<str>,
    /// The innermost function of the program itself, and one of its calls that waited.
    pub function: Function,
    pub location: LocationId,
    pub total: Total,
    pub lengths: Lengths,
}

pub fn wait_sites(selected: &Selected) -> Vec<WaitSite> {
    let Selected { recording, profile, policy, .. } = *selected;
    let (mut functions, mut sites) = (Functions::new(policy), BTreeMap::new());
    for (row, stack) in selected.rows() {
        let reason = waits::reason(recording, profile, row);
        let comm = &recording.thread(row.thread).comm;
        let location = waits::site_location(recording, stack);
        let id = functions.charged(recording, location);
        let site = sites.entry((reason, comm, id)).or_insert_with(|| WaitSite {
            reason,
            comm: comm.clone(),
            function: functions[id].clone(),
            location,
            total: Total::default(),
            lengths: Lengths::default(),
        });
        site.total += row.total();
        profile.waits.lengths(row).into_iter().for_each(|more| site.lengths.merge(more));
    }
    let mut sites: Vec<WaitSite> = sites.into_values().collect();
    sites.sort_by_key(|site| Reverse(site.total.period));
    sites
}
