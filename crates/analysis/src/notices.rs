//! Every notice of a recording. [`crate::Shown`] chooses those that a view tells.

use crate::{Notice, Recording, programs};

/// The warnings come first. Ask last: it covers only the symbols that have been looked up.
pub fn notices(recording: &Recording) -> Vec<Notice> {
    let mut notices = recording.about.notices();
    notices.extend(programs::notices(recording));
    notices.extend(recording.about.waits.notices());
    notices.extend(recording.names.bpf.notices());
    notices.extend(recording.names.symbolizer.notices());
    notices.sort_by_key(|notice| !notice.warning);
    notices
}
