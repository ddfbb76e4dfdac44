//! `-D` and `--control`: when the events of `record` and `stat` are on.

mod channel;
mod delay;

pub use channel::Channel;
pub use delay::Delay;

#[derive(clap::Args)]
#[group(id = "steering_flags")]
pub struct Args {
    /// Start with events off, for so many ms, or for good with -1. record also takes the times to
    /// be on, as in 10-20,30-40
    #[arg(short = 'D', long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(value_parser = Delay::parse)]
    pub delay: Option<Delay>,

    /// Take the commands enable, disable, snapshot, evlist, ping and stop from fifo:CTL[,ACK] or
    /// fd:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL", value_parser = channel::Ends::parse)]
    control: Option<channel::Ends>,
}

impl Args {
    pub fn starts_off(&self) -> bool {
        self.delay.as_ref().is_some_and(|delay| delay.starts_off)
    }

    /// Whether events may ever be off.
    pub fn is_used(&self) -> bool {
        let is_timed = |delay: &Delay| delay.starts_off || !delay.turns.is_empty();
        self.control.is_some() || self.delay.as_ref().is_some_and(is_timed)
    }

    /// Call it before anything else is opened, which could take the number of a descriptor.
    pub fn open(&self) -> anyhow::Result<Option<Channel>> {
        self.control.as_ref().map(Channel::open).transpose()
    }
}
