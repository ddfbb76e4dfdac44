//! Turns a command line that was not understood into one clear line.

/// Prints help, the version or the usage error, and exits.
pub fn refuse(error: clap::Error) -> ! {
    error.exit()
}
