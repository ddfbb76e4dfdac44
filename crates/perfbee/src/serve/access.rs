//! Who may ask.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::response::Refusal;
use crate::output;
use crate::values::text;

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

pub enum Access {
    /// Whoever reaches the loopback address and calls it by that name.
    Loopback,
    Token(String),
}

impl Access {
    pub fn new(listen: SocketAddr, token_file: Option<&Path>) -> anyhow::Result<Self> {
        if let Some(path) = token_file {
            let token = read_token(path);
            return token
                .map(Self::Token)
                .with_context(|| format!("token file {}", path.display()));
        }
        ensure!(
            listen.ip().to_canonical().is_loopback(),
            "{listen} is not a loopback address, and the answers reveal this machine: add --token-file"
        );
        Ok(Self::Loopback)
    }

    /// Keeps web pages out. One can point a name of its own at 127.0.0.1, but cannot hide that
    /// name, nor that it made the request. None knows the token.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let mut hosts = headers.get_all(HOST).iter();
        let is_local = hosts.next().is_some_and(|host| names_loopback(host.as_bytes()));
        let site = headers.get("sec-fetch-site");
        let reason = match self {
            Self::Loopback if !is_local || hosts.next().is_some() => {
                "without --token-file, the Host header must be localhost or a loopback address"
            }
            Self::Loopback if site.is_some_and(|site| site != "none") => {
                "requests that a web page makes are refused"
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, reason))
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Self::Token(token) = self else { return Ok(()) };
        let header =
            headers.get(AUTHORIZATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
        match header.as_deref().and_then(|header| header.split_once(' ')) {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer") && is_same(text::trim(given), token) =>
            {
                Ok(())
            }
            _ => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send the token in the header `Authorization: Bearer TOKEN`",
            )),
        }
    }
}

fn read_token(path: &Path) -> anyhow::Result<String> {
    let file = std::fs::File::open(path)?;
    let is_public = file.metadata()?.permissions().mode() & 0o004 != 0;
    let (fewest, most) = TOKEN_LENGTHS.into_inner();
    let rule = || format!("must hold one word of {fewest} to {most} ASCII characters");
    let contents = text::read(file, 4 * most).with_context(rule)?;
    let token = text::trim(&contents);
    ensure!(
        TOKEN_LENGTHS.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        rule()
    );
    if is_public {
        output::warn(format_args!("every user can read {}: chmod 600 it", path.display()));
    }
    Ok(token.to_owned())
}

fn names_loopback(header: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(header) else { return false };
    let host = authority.host();
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    !header.contains(&b'@')
        && (host.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback()))
}

/// Takes as long wherever the two differ, so that timing does not give the token away.
fn is_same(given: &str, token: &str) -> bool {
    let pairs = given.bytes().zip(token.bytes());
    let difference = pairs.fold(0, |bits, (a, b)| std::hint::black_box(bits | (a ^ b)));
    given.len() == token.len() && difference == 0
}
