//! Profiles as folded stacks, SVG, HTML, pprof and Firefox files.
