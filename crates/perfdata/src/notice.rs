//! Warnings and notes, and the one table of their codes.

use serde::{Deserialize, Serialize};

/// Something that a view must tell its reader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A figure may be wrong or incomplete. Otherwise this is only a note.
    pub warning: bool,
    pub code: NoticeCode,
    /// The cause and the way out, in one line.
    pub text: String,
    #[serde(default, skip_serializing_if = "NoticeSubject::is_recording")]
    pub subject: NoticeSubject,
}

impl Notice {
    pub fn warning(code: NoticeCode, text: impl Into<String>) -> Self {
        Self { warning: true, ..Self::note(code, text) }
    }

    pub fn note(code: NoticeCode, text: impl Into<String>) -> Self {
        Self { warning: false, code, text: text.into(), subject: NoticeSubject::Recording }
    }

    /// Most BPF programs that a recorder misses are libbpf's probes, which never run. A view that
    /// meets a sample in one has a warning of its own, so only JSON has this note.
    pub fn is_only_for_json(&self) -> bool {
        self.code == NoticeCode::BpfMissed && !self.warning
    }

    pub fn about(self, subject: NoticeSubject) -> Self {
        Self { subject, ..self }
    }
}

/// Whose figures a notice bears on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumIs)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeSubject {
    #[default]
    Recording,
    /// By path.
    Binaries(Vec<String>),
    /// BPF programs, by name.
    Programs(Vec<String>),
    Processes(Vec<u32>),
}

/// A stable name for programs to test: `LostRecords` is written `lost-records`. Recordings hold
/// these, so none is ever renamed. A test holds the manual against this list.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NoticeCode {
    // The file
    Unclosed,
    Truncated,
    Damaged,
    DamagedRecords,
    DamagedHeader,
    UnreadableExtensions,
    LostRecords,
    Throttled,
    PeriodsOverflow,
    MappingsIncomplete,
    UnknownRecords,
    UnknownFeatures,
    AuxSkipped,
    OutOfOrder,
    CountsOnly,

    // Recording
    LostAtEnd,
    SamplesGarbled,
    RateLowered,
    CpuClock,
    UserOnly,
    Privilege,
    KernelSymbolsHidden,
    ModuleReplaced,
    MappingsUnreadable,
    ThreadsMissed,
    DescendantsForbidden,
    ThreadsUnwatched,
    PidNamespace,
    CpuHotplug,
    CgroupsUnnamed,
    CacheFailed,
    Overwritten,

    // Stacks
    StacksTruncated,
    StackCopyShort,
    UnwindStopped,
    DeferredMissing,
    NoFramePointers,
    UnknownInterpreter,

    // Symbols
    WrongBinary,
    MissingBinary,
    UnverifiedBinary,
    MissingKernelSymbols,
    AmbiguousJitMap,
    MissingJitMap,
    StrippedBinary,
    MissingSplitDwarf,
    FoldedFunction,
    DebuginfodFailed,

    // Recording BPF programs
    BpfMissed,
    BpfLimited,
    BpfHidden,
    BpfUnwatched,
    BpfRefused,
    BpfRecordsLost,
    BpfCpuUnwatched,
    BpfInterpreted,
    BpfHardened,
    BpfLinesDropped,
    BpfStatsUnavailable,
    BpfNotCounted,
    BpfStillCounted,

    // Showing BPF programs
    BpfSourceMissing,
    BpfHelpersUncounted,
    BpfStatsDisagree,
    BpfObjectDiffers,
    BpfObjectUnused,
    BpfInterruptsOff,
    BpfNoBtf,
    BpfNoText,
    BpfInliningUncertain,
    BpfCopiesDiffer,
    BpfDispatchShared,
    BpfPerfRecording,

    // Time off the CPU
    OffCpuLost,
    OffCpuWakersLost,
    OffCpuTotalsLost,
    OffCpuThreadsMissed,
    OffCpuStacksUnreadable,
    OffCpuWindow,
    OffCpuUnavailable,
    PerfOffCpu,
    PerfSummedWaits,
    ShortWaitsSampled,
    ThreadTimesEstimated,
    RunningTimeEstimated,
    RunningTimeNotSampled,
    IdleLeftOut,
    TimelineLost,
    SpansLost,
    SpansCutShort,
    SpansUnfinished,
    SpansTouched,

    // Views
    PageThinned,
    FilterUnmatched,
    NoSamples,
    NoRows,
    OtherEvents,
    NoCode,
    NoDwarf,
    SourceMissing,
    SourceNewer,
    HottestHasNoCode,
    Inlined,

    // `diff`
    DiffRegression,
    DiffInconclusive,
    DiffRecordedDifferently,
    DiffLinesByNumber,
    DiffWorkEstimated,
    DiffPerSecond,
    DiffStrippedRebuilt,
    DiffTotalChanged,

    // `bench`
    BenchPacketsSkipped,
    BenchPacketsCut,
    BenchUnlikeLive,
    BenchUnsteady,
    BenchCold,
    BenchOutputsDiffer,
    BenchNoLines,

    // `stat`
    CounterLost,
    NotShared,
    TasksLost,
    CgroupsLost,
    SwitchesMissed,
    NoCgroup,
    NoFentry,
    Statistics,
    RunsDropped,
    RunsUnseen,
    IncludesTailCalls,
    IncludesFreplace,
    Undersampled,
    LostSamples,
    NotSampled,
    ProgramsUnloaded,

    // `verify`
    NotVerified,
    VerifierLogCut,
    VerifierSumDiffers,
    VerifierRejected,

    // `serve`
    Failed,
    Multiplexed,
    WaitsMissed,
    SeriesFull,

    /// One that a later release stored.
    #[serde(other)]
    Unknown,
}
