//! `perfbee serve`: metrics for Prometheus, and profiles for whatever reads pprof.

mod exposition;
mod response;
mod subject;

mod access;
mod warnings;

mod metrics;
mod profiles;

mod routes;

mod http;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use capture::target::{Stdout, Target, exit_code};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use self::access::Access;
use self::metrics::Metrics;
use self::profiles::{Profiler, Settings};
use self::routes::Routes;
use self::subject::Subject;
use self::warnings::Warnings;
use crate::output;
use crate::record::target;
use crate::values::{quantity, text};

const EXAMPLE: &str = "\
Examples:
  perfbee serve
  perfbee serve --listen 0.0.0.0:4233 --token-file /etc/perfbee/token
  perfbee serve -G kubepods.slice -e cycles,instructions";

/// Serve Prometheus metrics and pprof profiles over HTTP
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The address to listen on. Any but loopback needs --token-file
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4233", value_parser = address)]
    listen: SocketAddr,

    /// Answer only requests that carry the bearer token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// How long a series outlives its program or cgroup, and a capture its last request
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = linger)]
    linger: Duration,

    /// Leave out the target's descendants, and the threads that it starts later
    #[arg(short = 'i', long)]
    no_inherit: bool,

    #[command(flatten)]
    metrics: metrics::Args,

    #[command(flatten)]
    profiles: profiles::Args,

    #[command(flatten)]
    target: target::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let access = Access::new(args.listen, args.token_file.as_deref())?;
    let target = args.target.open(Stdout::Inherit)?;
    let listener = TcpListener::bind(args.listen)
        .with_context(|| format!("cannot listen on {} (see --listen)", args.listen))?;
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;

    let (linger, warnings) = (args.linger, Arc::new(Warnings::default()));
    let inherit = args.target.inherits(args.no_inherit);
    let mut subject = Subject::new(target.scope())?;
    let settings = Settings::new(&args.profiles, inherit, linger)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = LocalSet::new().block_on(&runtime, async {
        profiles::check(&settings, &mut subject).await?;
        let metrics =
            Metrics::start(&args.metrics, &subject.scope_now()?, inherit, linger, &warnings)?;
        let profiler = Profiler::new(settings, subject, warnings.clone());
        let routes = Rc::new(Routes::new(access, metrics, profiler, warnings));
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let ended = run_to_its_end(target)?;
        output::note(format_args!("listening on http://{address}"));
        tokio::select! {
            never = http::accept_forever(listener, routes) => match never {},
            status = ended => anyhow::Ok(status?),
        }
    })?;
    // Everything that is attached to the kernel goes with this process.
    Ok(status.map_or(ExitCode::SUCCESS, |status| exit_code(status).into()))
}

/// Starts the command. The answer comes when the target ends or a signal asks to stop, with the
/// status of a command that ended by itself.
fn run_to_its_end(mut target: Target) -> anyhow::Result<oneshot::Receiver<Option<ExitStatus>>> {
    let (stop, stopper) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, stopper.try_clone()?)?;
    }
    target.start()?;
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().name("perfbee-target".into()).spawn(move || {
        let has_ended = target.wait(None, &[stop.as_fd()]);
        let _ = sender.send(target.finish().filter(|_| has_ended));
    })?;
    Ok(receiver)
}

fn linger(text: &str) -> Result<Duration, &'static str> {
    let time = quantity::duration(text, quantity::SECOND).filter(|&time| time <= quantity::HOUR);
    time.ok_or("expected seconds, from 0 to 3600, or a time such as 5m")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text::trim(text);
    let local = text.strip_prefix("localhost:").and_then(|port| port.parse().ok());
    let local = local.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    local.or(text.parse().ok()).ok_or("expected IP:PORT, such as 127.0.0.1:4233 or [::]:4233")
}
