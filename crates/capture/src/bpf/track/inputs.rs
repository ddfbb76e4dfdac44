//! The kernel's news of programs, set up in an order that leaves nothing unseen.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll;

use super::copier::{Copier, Hooks};
use super::on_demand::OnDemandHook;
use super::sideband::Sideband;
use crate::bpf::attach;
use crate::sys::{Cause, bpf};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Fetch by id, and copy with fentry. Where that is refused, copy as `Exact` does while
    /// programs that matter are being loaded.
    #[default]
    Auto,
    /// Only fetch by id.
    User,
    /// Also copy at the end of each `bpf()` call.
    Exact,
}

pub struct Inputs {
    /// Wakes when there is something to read.
    pub epoll: Arc<OwnedFd>,
    pub sideband: Sideband,
    pub copier: Option<Copier>,
    pub on_demand: Option<OnDemandHook>,
    /// There may be trampolines that `sideband` has not seen being made.
    pub older_trampolines: bool,
}

impl Inputs {
    pub fn open(mode: Mode, clockid: i32) -> Result<Self, Cause> {
        let load = |fentry, system_calls| Copier::load(Hooks { fentry, system_calls });
        let mut copier = match mode {
            Mode::User => None,
            Mode::Auto => load(true, false).ok(),
            Mode::Exact => Some(load(true, true).or_else(|_| load(false, true))?),
        };
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(std::io::Error::from)?;
        let sideband = Sideband::open(clockid, epoll.as_fd())?;
        // Asked before the copier attaches, which makes a trampoline of its own.
        let older_trampolines = attach::has_tracing_links();
        match copier.as_mut().map(Copier::attach) {
            Some(Err(error)) if mode == Mode::Exact => return Err(error),
            Some(Err(_)) => copier = None,
            _ => {}
        }
        let mut on_demand = None;
        if mode == Mode::Auto && copier.is_none() {
            // It is loaded now, since that takes longer than a short-lived program lives.
            copier = load(false, true).ok();
            on_demand = copier.as_mut().and_then(Copier::hook_on_demand);
        }
        if let Some(copier) = &copier {
            bpf::wake_on(epoll.as_fd(), copier)?;
        }
        Ok(Self { epoll: Arc::new(epoll), sideband, copier, on_demand, older_trampolines })
    }
}
