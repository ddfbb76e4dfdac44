//! The flags that choose between time on the CPU, off it, or both.
