//! Fetches files by build id from the servers in `DEBUGINFOD_URLS`, and from no others.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, iter};

use binary::{BuildId, Folder, Outline, Source};
use ureq::Agent;
use ureq::http::{HeaderName, HeaderValue};
use ureq::tls::{self, PemItem, RootCerts, TlsConfig};

use crate::elf::Elf;
use crate::files::{open_regular, path_in};
use crate::problems::{Problem, Problems};

const DEFAULT_TIMEOUT_S: u64 = 90;
/// What a server must send within each timeout.
const LEAST_PROGRESS: usize = 100 << 10;
const LONGEST_CONNECT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_SIZE: u64 = 8 << 30;
const DEFAULT_MISS_S: u64 = 600;
const LONGEST_HEADERS_FILE: u64 = 64 << 10;
const SYSTEM_CERTIFICATES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

#[derive(Clone, Copy)]
pub enum Artifact {
    Executable,
    DebugInfo,
}

type Headers = Vec<(HeaderName, HeaderValue)>;

pub struct Debuginfod {
    /// A server that cannot be reached, or stalls, is dropped, so that it is waited for only once.
    servers: Vec<String>,
    has_dropped_a_server: bool,
    /// Shared with gdb and elfutils. `None` turns debuginfod off.
    cache: Option<PathBuf>,
    client: Option<(Agent, Headers)>,
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` set policy for elfutils.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = urls.map(|url| url.trim_end_matches('/').to_owned()).collect();
        let caches = path_in("XDG_CACHE_HOME").or_else(|| Some(path_in("HOME")?.join(".cache")));
        let cache =
            path_in("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")));
        let cache = cache.filter(|_| !servers.is_empty());
        Self { cache, servers, has_dropped_a_server: false, client: None }
    }

    pub fn get(&mut self, id: &BuildId, artifact: Artifact, problems: &Problems) -> Option<Elf> {
        let name = match artifact {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let cache = self.cache.as_ref()?;
        let path = cache.join(id.hex()).join(name);
        let cached = || Elf::open(&path).ok().filter(|elf| id.is_of(elf));
        if let Some(elf) = cached() {
            return Some(elf);
        }
        if is_recent_miss(&path, cache) {
            return None;
        }
        let folder = || Folder::open(cache)?.below(id.hex());
        let client = self.client.get_or_insert_with(|| (agent(), headers(problems)));
        let mut all_lack_it = !self.has_dropped_a_server;
        for server in self.servers.clone() {
            let url = format!("{server}/buildid/{}/{name}", id.hex());
            let store = |body: &mut dyn Read| folder()?.write(name, |file| receive(body, id, file));
            let Err(error) = fetch(client, &url, id, store) else { return cached() };
            let has_stalled = |error: &io::Error| error.kind() == io::ErrorKind::TimedOut;
            let is_hopeless = match error.downcast_ref() {
                Some(ureq::Error::StatusCode(404)) => continue,
                Some(ureq::Error::StatusCode(_)) => false,
                Some(_) => true,
                None => error.downcast_ref().is_some_and(has_stalled),
            };
            self.servers.retain(|other| !is_hopeless || *other != server);
            self.has_dropped_a_server |= is_hopeless;
            all_lack_it = false;
            // What precedes an `@` is a password.
            let host = server.rsplit('@').next().unwrap_or_default();
            problems.add(Problem::DebuginfodFailed.of_recording(&format!("{host} ({error})")));
        }
        if all_lack_it {
            // Without the mark, the servers are only asked again.
            let _ = folder().and_then(|folder| folder.write(name, |_| Ok(())));
        }
        None
    }
}

/// elfutils marks what no server has with an empty file, for as long as `cache_miss_s` says.
fn is_recent_miss(path: &Path, cache: &Path) -> bool {
    let mark = fs::metadata(path).ok().filter(|file| file.len() == 0);
    let Some(age) = mark.and_then(|mark| mark.modified().ok()?.elapsed().ok()) else {
        return false;
    };
    let setting = open_regular(&cache.join("cache_miss_s"));
    let setting = setting.and_then(|file| io::read_to_string(file.take(64))).unwrap_or_default();
    age.as_secs() < setting.trim().parse().unwrap_or(DEFAULT_MISS_S)
}

/// Zero or less means no limit.
fn limit(variable: &str, default: Option<u64>) -> Option<u64> {
    match env::var(variable).ok().and_then(|text| text.trim().parse::<i64>().ok()) {
        Some(number) => u64::try_from(number).ok().filter(|number| *number > 0),
        None => default,
    }
}

fn time_limit(variable: &str, default: Option<u64>) -> Option<Duration> {
    limit(variable, default).map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())))
}

fn timeout() -> Option<Duration> {
    time_limit("DEBUGINFOD_TIMEOUT", Some(DEFAULT_TIMEOUT_S))
}

/// No message shows a line of the file, which may hold a token.
fn headers(problems: &Problems) -> Headers {
    let Some(path) = path_in("DEBUGINFOD_HEADERS_FILE") else { return Vec::new() };
    let complain = |cause: String| {
        let subject = format!("DEBUGINFOD_HEADERS_FILE {} ({cause})", path.display());
        problems.add(Problem::DebuginfodFailed.of_recording(&subject));
    };
    let text = File::open(&path).and_then(|it| io::read_to_string(it.take(LONGEST_HEADERS_FILE)));
    let text = text.map_err(|error| complain(error.to_string())).unwrap_or_default();
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let lines = iter::zip(1.., text.trim_start_matches('\u{feff}').lines());
    (lines.filter(|(_, line)| !line.trim().is_empty()))
        .filter_map(|(number, line)| {
            parse(line).or_else(|| {
                complain(format!("line {number} is not `Name: value`"));
                None
            })
        })
        .collect()
}

#[allow(deprecated, reason = "ring lacks post-quantum keys, but it cross-compiles")]
fn agent() -> Agent {
    let longest_connect = timeout().map(|timeout| timeout.min(LONGEST_CONNECT));
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(system_certificates().unwrap_or(RootCerts::WebPki));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("perfbee/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(longest_connect)
        .timeout_connect(longest_connect)
        .timeout_recv_response(timeout())
        .timeout_per_read(timeout())
        .timeout_recv_body(time_limit("DEBUGINFOD_MAXTIME", None))
        .build()
        .into()
}

/// A company's server is often signed by an authority that only the system's list has.
fn system_certificates() -> Option<RootCerts> {
    let named = env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let pem = named
        .into_iter()
        .chain(SYSTEM_CERTIFICATES.map(PathBuf::from))
        .find_map(|path| fs::read(path).ok())?;
    let certificates = tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Some(certificates.into())
}

fn fetch(
    (agent, headers): &(Agent, Headers),
    url: &str,
    id: &BuildId,
    store: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> Result<(), Box<dyn Error>> {
    let request = headers.iter().fold(agent.get(url), |it, (name, value)| it.header(name, value));
    let body = request.call()?.into_body();
    if let Some(len) =
        body.content_length().filter(|len| *len >= 10 << 20 && io::stderr().is_terminal())
    {
        let _ = writeln!(
            io::stderr(),
            "Fetching {} MB for build id {} from debuginfod\r",
            len >> 20,
            id.hex()
        );
    }
    let longest = limit("DEBUGINFOD_MAXSIZE", Some(DEFAULT_MAX_SIZE)).unwrap_or(u64::MAX);
    Ok(store(&mut body.into_with_config().limit(longest).reader())?)
}

fn receive(body: &mut dyn Read, id: &BuildId, file: &mut File) -> io::Result<()> {
    let stalled = || io::Error::new(io::ErrorKind::TimedOut, "the download stalled");
    let (mut buffer, timeout) = (vec![0; LEAST_PROGRESS], timeout());
    let (mut since, mut received) = (Instant::now(), 0);
    loop {
        let read = body.read(&mut buffer);
        received += read.as_ref().unwrap_or(&0);
        if received >= LEAST_PROGRESS {
            (since, received) = (Instant::now(), 0);
        }
        match read {
            Ok(0) => break,
            _ if timeout.is_some_and(|timeout| since.elapsed() >= timeout) => return Err(stalled()),
            read => file.write_all(&buffer[..read?])?,
        }
    }
    match Outline::read(Source::File(file)).is_some_and(|outline| outline.has_id(id)) {
        true => Ok(()),
        false => Err(io::Error::other("it sent a file with another build id")),
    }
}
