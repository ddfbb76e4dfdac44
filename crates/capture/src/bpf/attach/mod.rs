//! Where programs are attached.

mod links;

use perfdata::extension::BpfAttachment;

use super::Error;
use super::programs::by_id_error;

/// Every attachment on the machine that can be seen from here, sorted by program.
pub fn attachments() -> Result<Vec<BpfAttachment>, Error> {
    let mut found = links::all().map_err(by_id_error)?;
    found.sort();
    found.dedup();
    Ok(found)
}
