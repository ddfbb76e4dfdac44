//! Fetches files by build id from the servers in `DEBUGINFOD_URLS`, and from no others.

use std::error::Error;
use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process};

use ureq::Agent;
use ureq::tls::{self, PemItem, RootCerts, TlsConfig};

use crate::elf::Elf;
use crate::files::path_in;
use crate::identity::BuildId;
use crate::problems::{Problem, Problems};

const DEFAULT_TIMEOUT_S: u64 = 90;
const LONGEST_CONNECT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_TIME_S: u64 = 1800;
const DEFAULT_MAX_SIZE: u64 = 8 << 30;
const SYSTEM_CERTIFICATES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

#[derive(Clone, Copy)]
pub enum Artifact {
    Executable,
    DebugInfo,
}

pub struct Debuginfod {
    /// A server that cannot be reached is dropped, so that it is waited for only once.
    servers: Vec<String>,
    /// Shared with gdb and elfutils. `None` turns debuginfod off.
    cache: Option<PathBuf>,
    agent: Option<Agent>,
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
        Self { cache: cache.filter(|_| !servers.is_empty()), servers, agent: None }
    }

    pub fn get(
        &mut self,
        id: &BuildId,
        artifact: Artifact,
        problems: &mut Problems,
    ) -> Option<Elf> {
        let name = match artifact {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let path = self.cache.as_ref()?.join(id.hex()).join(name);
        let cached = || Elf::open(&path).ok().filter(|elf| id.is_of(elf));
        if let Some(elf) = cached() {
            return Some(elf);
        }
        let agent = self.agent.get_or_insert_with(agent);
        for server in self.servers.clone() {
            let Err(error) =
                fetch(agent, &format!("{server}/buildid/{}/{name}", id.hex()), id, &path)
            else {
                return cached();
            };
            match error.downcast_ref() {
                Some(ureq::Error::StatusCode(404)) => continue,
                Some(ureq::Error::StatusCode(_)) | None => {}
                Some(_) => self.servers.retain(|other| *other != server),
            }
            // What precedes an `@` is a password.
            let host = server.rsplit('@').next().unwrap_or_default();
            problems.add(Problem::DebuginfodFailed, format!("{host} ({error})"));
        }
        None
    }
}

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable)
        .ok()
        .and_then(|text| text.parse().ok())
        .filter(|number| *number > 0)
        .unwrap_or(default)
}

#[allow(deprecated, reason = "ring lacks post-quantum keys, but it cross-compiles")]
fn agent() -> Agent {
    let seconds =
        |variable, default| Duration::from_secs(number(variable, default).min(u32::MAX.into()));
    let timeout = seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_S);
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(system_certificates().unwrap_or(RootCerts::WebPki));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("perfbee/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(timeout.min(LONGEST_CONNECT)))
        .timeout_connect(Some(timeout.min(LONGEST_CONNECT)))
        .timeout_recv_response(Some(timeout))
        .timeout_recv_body(Some(seconds("DEBUGINFOD_MAXTIME", DEFAULT_MAX_TIME_S)))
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

fn fetch(agent: &Agent, url: &str, id: &BuildId, path: &Path) -> Result<(), Box<dyn Error>> {
    let body = agent.get(url).call()?.into_body();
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
    let mut body =
        body.into_with_config().limit(number("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE)).reader();
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let partial = path.with_added_extension(process::id().to_string());
    let mut store = || {
        io::copy(&mut body, &mut File::create(&partial)?)?;
        if !id.is_of(&Elf::open(&partial)?) {
            return Err(io::Error::other("it sent a file with another build id"));
        }
        fs::rename(&partial, path)
    };
    Ok(store().inspect_err(|_| drop(fs::remove_file(&partial)))?)
}
