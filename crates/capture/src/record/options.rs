//! What to record.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CallGraph {
    #[default]
    None,
    FramePointers,
    /// Copy the registers and this many bytes of the user stack.
    Dwarf {
        stack_bytes: u32,
    },
}

#[derive(Debug, Clone)]
pub struct Options {
    pub call_graph: CallGraph,
    pub clockid: i32,
    /// Samples name their cgroup.
    pub all_cgroups: bool,
    /// The recording feeds a live view, so nothing may be kept until its end.
    pub live: bool,
}
