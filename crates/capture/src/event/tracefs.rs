//! Tracepoint numbers and formats.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use perfdata::attr::kind;
use perfdata::tracing::{Tracepoint, TracingData};
use rustix::fs::{CWD, Dir, Mode, OFlags, openat};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::{Error, Spec, glob};
use crate::sys::settings;

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

/// The `events` folder of tracefs.
pub struct Tracefs(OwnedFd);

impl Tracefs {
    /// Where tracefs is not mounted, this makes a mount that is in no folder and ends with its
    /// descriptor.
    pub fn open() -> io::Result<Self> {
        if let Some(events) =
            MOUNTS.iter().find_map(|&at| openat(CWD, at, READ, Mode::empty()).ok())
        {
            return Ok(Self(events));
        }
        // A kernel that booted locked down holds no mount of its own, and Linux 7.3 crashes when
        // the last one ends.
        if settings::lockdown().as_deref() == Some("confidentiality") {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&context)?;
        let flags = (FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY);
        let root = mount::fsmount(&context, flags.0, flags.1)?;
        Ok(Self(openat(&root, "events", READ, Mode::empty())?))
    }

    /// The tracepoints that fit both patterns.
    pub fn events(&self, system: &str, name: &str) -> Vec<Spec> {
        let mut specs = Vec::new();
        for system in self.matching(".", system) {
            for name in self.matching(&system, name) {
                let Ok(format) = self.read(&format!("{system}/{name}/format")) else { continue };
                let tracepoint = Tracepoint { system: system.clone(), format };
                let Some(id) = tracepoint.id() else { continue };
                let spec = Spec::new(&format!("{system}:{name}"), kind::TRACEPOINT, id);
                specs.push(Spec { tracepoint: Some(tracepoint), ..spec });
            }
        }
        specs
    }

    fn matching(&self, folder: &str, pattern: &str) -> Vec<String> {
        if !pattern.contains(['*', '?']) {
            return vec![pattern.to_owned()];
        }
        let entries = openat(&self.0, folder, READ, Mode::empty()).and_then(Dir::new);
        let mut names: Vec<String> = (entries.into_iter().flatten().map_while(Result::ok))
            .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
            .filter(|name| !name.starts_with('.') && glob(pattern, name))
            .collect();
        names.sort();
        names
    }

    fn read(&self, path: &str) -> io::Result<String> {
        let mut file = File::from(openat(&self.0, path, READ, Mode::empty())?);
        // The header files answer only their first read, so that one must have room for it all.
        let mut start = [0; 4096];
        let len = file.read(&mut start)?;
        io::read_to_string(start[..len].chain(file))
    }
}

/// The names that a filter may use, but for those that tell nothing of the hit.
pub fn fields(format: &str) -> Vec<&str> {
    let declared =
        format.lines().filter_map(|it| it.trim().strip_prefix("field:")?.split(';').next());
    let names = declared.filter_map(|it| it.rsplit([' ', '*']).next()?.split('[').next());
    names.filter(|name| *name == "common_pid" || !name.starts_with("common_")).collect()
}

/// What a recording of these events must hold about tracepoints. `None` if they include none.
pub fn tracing_data(specs: &[Spec]) -> Result<Option<TracingData>, Error> {
    let mut tracepoints: Vec<Tracepoint> = Vec::new();
    for tracepoint in specs.iter().filter_map(|spec| spec.tracepoint.as_ref()) {
        if !tracepoints.contains(tracepoint) {
            tracepoints.push(tracepoint.clone());
        }
    }
    if tracepoints.is_empty() {
        return Ok(None);
    }
    let tracefs = Tracefs::open().map_err(Error::Tracefs)?;
    Ok(Some(TracingData {
        page_size: rustix::param::page_size() as u32,
        header_page: tracefs.read("header_page").map_err(Error::Tracefs)?,
        header_event: tracefs.read("header_event").map_err(Error::Tracefs)?,
        tracepoints,
    }))
}
