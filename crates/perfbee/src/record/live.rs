//! A recorder on a thread, whose records a live view reads from a pipe.

use std::io::PipeReader;
use std::process::ExitStatus;
use std::thread::JoinHandle;

use anyhow::anyhow;
use capture::record::{Control, Options, Output, Recorder, Summary};
use capture::source::Source;
use capture::target::Target;

const PIPE_BYTES: usize = 1 << 20;

/// The command's status is there if it ended by itself.
type Outcome = anyhow::Result<(Summary, Option<ExitStatus>)>;

/// Dropping it stops the recorder.
pub struct Live {
    control: Control,
    thread: Option<JoinHandle<Outcome>>,
}

/// Starts recording in perf's pipe format. The pipe ends when the target does, or on a stop or an
/// error; [`Live::finish`] tells which. Keep reading it: a recorder that must wait loses samples.
pub fn start(
    options: Options,
    mut target: Target,
    sources: Vec<Box<dyn Source>>,
) -> anyhow::Result<(Live, PipeReader)> {
    let (reader, writer) = std::io::pipe()?;
    // A smaller pipe works too, with more wake-ups.
    let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
    let control = Control::new()?;
    let steering = control.clone();
    let thread = std::thread::Builder::new().name("perfbee-record".into()).spawn(move || {
        let output = Output::Pipe(Box::new(writer));
        let options = Options { live: true, ..options };
        let outcome = Recorder::start(options, &mut target, sources, output)
            .and_then(|recorder| recorder.run(&mut target, &steering, |_| {}));
        let status = target.finish();
        Ok((outcome?, status))
    })?;
    Ok((Live { control, thread: Some(thread) }, reader))
}

impl Live {
    /// For stopping the recorder from any thread, with `request_stop`.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Stops the recorder and waits for it. The pipe must be closed, or still be read.
    pub fn finish(mut self) -> Outcome {
        self.control.request_stop();
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Err(anyhow!("the recorder's thread failed")))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.control.request_stop();
    }
}
