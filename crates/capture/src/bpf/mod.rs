//! The BPF programs on the machine: catching, describing and finding them.
