//! Output that is compressed as it is made.

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::destination::{BUFFER, Out, fill};

/// Compresses on another thread, since that takes as long as making the contents.
pub fn gzip(out: &mut Out, contents: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    // A small pipe is only slower.
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, 4 * BUFFER);
    std::thread::scope(|scope| {
        let compressor = scope.spawn(|| {
            let mut encoder = GzEncoder::new(out, Compression::fast());
            io::copy(&mut BufReader::with_capacity(BUFFER, reader), &mut encoder)?;
            encoder.finish().map(drop)
        });
        let made = fill(OwnedFd::from(writer).into(), contents);
        // If the compressor failed, its error is the cause of the other.
        compressor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(made)
    })
}
