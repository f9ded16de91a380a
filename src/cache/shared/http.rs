//! GET and PUT, to a web server or to S3.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rusty_s3::S3Action;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Error, Proxy, ProxyProtocol};
use url::Url;

use super::address::Address;
use super::too_large;
use crate::sys::threads::timed_out;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Long enough for clocks that differ by what S3 allows.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// As many as look things up at once.
const CONNECTIONS: usize = 16;
/// A busy server is asked again after each of these pauses, in milliseconds.
const PAUSES: [u64; 5] = [25, 100, 200, 400, 800];
const MAX_ERROR_SIZE: u64 = 64 << 10;

pub struct Client {
    timeout: Duration,
    /// The variable that names the proxy, and its value.
    proxy: Option<(&'static str, String)>,
    /// Made on first use, since loading the certificates takes longer than a local hit.
    agent: OnceLock<Agent>,
}

impl Client {
    pub fn new(timeout: Duration, proxy: Option<(&'static str, String)>) -> Self {
        Self { timeout, proxy, agent: OnceLock::new() }
    }

    pub fn get(&self, address: &Address, name: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut response = self.send(address, Method::GET, name, &[])?;
        let (status, body) = (response.status().as_u16(), response.body_mut());
        if status != 200 {
            let said = self.read_answer(body)?;
            return if status == 404 { Ok(None) } else { Err(refusal(address, status, &said)) };
        }
        if body.content_length().is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        body.with_config().limit(limit).read_to_vec().map(Some).map_err(|error| self.plain(error))
    }

    pub fn put(&self, address: &Address, name: &str, entry: &[u8]) -> io::Result<()> {
        let mut response = self.send(address, Method::PUT, name, entry)?;
        let (said, status) = (self.read_answer(response.body_mut())?, response.status());
        if status.is_success() { Ok(()) } else { Err(refusal(address, status.as_u16(), &said)) }
    }

    /// Reads a body that is no entry. Only a connection that was read to its end is used again.
    fn read_answer(&self, body: &mut Body) -> io::Result<Vec<u8>> {
        let mut said = Vec::new();
        body.as_reader()
            .take(MAX_ERROR_SIZE)
            .read_to_end(&mut said)
            .map_err(|error| self.plain(error.into()))?;
        Ok(said)
    }

    /// Tries again within the timeout, since a busy server drops a request now and then, or asks us to slow down.
    fn send(&self, to: &Address, method: Method, name: &str, entry: &[u8]) -> io::Result<Response<Body>> {
        let (url, authorization) = locate(to, &method, name)?;
        let proxy = self.proxy()?;
        let (agent, started) = (self.agent.get_or_init(|| agent(&url, self.timeout, proxy)), Instant::now());
        let attempt = || {
            let mut request = Request::builder().method(&method).uri(url.as_str());
            if let Some(value) = authorization {
                request = request.header("Authorization", value);
            }
            let left = Some(self.timeout.saturating_sub(started.elapsed()));
            if method == Method::GET {
                agent.run(agent.configure_request(request.body(())?).timeout_global(left).build())
            } else {
                agent.run(agent.configure_request(request.body(entry)?).timeout_global(left).build())
            }
        };
        let mut answer =
            attempt().or_else(|error| if let Error::Io(_) = error { attempt() } else { Err(error) });
        for pause in PAUSES.map(Duration::from_millis) {
            let is_busy =
                answer.as_ref().is_ok_and(|own| matches!(own.status().as_u16(), 429 | 500 | 502..=504));
            if !is_busy || started.elapsed() + 2 * pause > self.timeout {
                break;
            }
            // Each waits for another time, so that all of a build's requests do not come back at once.
            std::thread::sleep(pause + pause * u32::from(RandomState::new().hash_one(0) as u8) / 512);
            answer = attempt();
        }
        answer.map_err(|error| self.plain(error))
    }

    fn proxy(&self) -> io::Result<Option<Proxy>> {
        let Some((name, text)) = &self.proxy else { return Ok(None) };
        let is_http = |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        let proxy = Proxy::new(text).ok().filter(is_http);
        proxy.map(Some).ok_or_else(|| io::Error::other(format!("{name} is not the URL of an HTTP proxy")))
    }

    /// Some of the client's own messages hold the URL, and so S3's signature.
    fn plain(&self, error: Error) -> io::Error {
        match error {
            Error::Io(error) => error,
            Error::Timeout(ureq::Timeout::Connect) => timed_out(self.timeout.min(CONNECT_TIMEOUT)),
            Error::Timeout(_) => timed_out(self.timeout),
            Error::BodyExceedsLimit(_) => too_large(),
            Error::HostNotFound | Error::ConnectionFailed | Error::Tls(_) | Error::Rustls(_) => {
                io::Error::other(error)
            }
            Error::InvalidProxyUrl | Error::ConnectProxyFailed(_) => {
                io::Error::other("the proxy does not reach it")
            }
            _ => io::Error::other("it does not answer in HTTP"),
        }
    }
}

/// An entry's URL, and the `Authorization` header that goes with it.
fn locate<'a>(address: &'a Address, method: &Method, name: &str) -> io::Result<(Url, Option<&'a str>)> {
    match address {
        Address::Http { base, authorization } => {
            Ok((base.join(name).map_err(io::Error::other)?, authorization.as_deref()))
        }
        Address::S3 { bucket, prefix, credentials } => {
            let (object, credentials) = (format!("{prefix}{name}"), credentials.as_ref());
            let url = match *method {
                Method::GET => bucket.get_object(credentials, &object).sign(SIGNATURE_LIFE),
                _ => bucket.put_object(credentials, &object).sign(SIGNATURE_LIFE),
            };
            Ok((url, None))
        }
        Address::Folder(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[allow(deprecated, reason = "rustls prefers aws-lc to ring, but that is a far longer build")]
fn agent(url: &Url, timeout: Duration, proxy: Option<Proxy>) -> Agent {
    let uses_tls =
        url.scheme() == "https" || proxy.as_ref().is_some_and(|own| own.protocol() == ProxyProtocol::Https);
    let found = uses_tls.then(rustls_native_certs::load_native_certs);
    let roots =
        found.iter().flat_map(|found| &found.certs).map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .http_status_as_error(false)
        // The store is where the user said, and nowhere that it points to.
        .max_redirects(0)
        .timeout_connect(Some(timeout.min(CONNECT_TIMEOUT)))
        .max_idle_connections(CONNECTIONS)
        .max_idle_connections_per_host(CONNECTIONS)
        .user_agent(concat!("hipdrv/", env!("CARGO_PKG_VERSION")))
        .build()
        .new_agent()
}

/// Returns the word by which S3 names an error. The rest of its answer may repeat our keys.
fn error_code(said: &[u8]) -> Option<&str> {
    let code = said.split_once_str("<Code>")?.1.split_once_str("</Code>")?.0;
    code.to_str()
        .ok()
        .filter(|code| code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn refusal(address: &Address, status: u16, said: &[u8]) -> io::Error {
    let code = error_code(said).filter(|_| matches!(address, Address::S3 { .. }));
    let meaning = match (status, address) {
        (401 | 403, Address::S3 { credentials: None, .. }) => {
            " (requests are unsigned: set AWS_ACCESS_KEY_ID and its kin, which 'aws configure export-credentials \
             --format env' prints for a profile or a web identity)"
        }
        _ if matches!(code, Some("ExpiredToken" | "InvalidToken" | "TokenRefreshRequired")) => {
            " (renew the AWS_ keys)"
        }
        _ if code == Some("RequestTimeTooSkewed") => " (check this machine's clock)",
        (407, _) => " (check the proxy's user and password)",
        (301..=308 | 400, Address::S3 { .. }) => " (check AWS_REGION)",
        (301..=308, _) => " (a redirect, which hipdrv does not follow)",
        (401 | 403, Address::S3 { .. }) => " (check the AWS_ keys, and that they may list the bucket)",
        (401 | 403, _) => " (check the token)",
        (404, Address::S3 { .. }) => " (check that the bucket exists)",
        (404 | 405 | 409 | 501, _) => " (the server must take PUT, and make folders for it)",
        (413, _) => " (the server limits the size of an upload)",
        (507, _) => " (it is full)",
        _ => "",
    };
    let code = code.map(|code| format!(", {code}")).unwrap_or_default();
    io::Error::other(format!("it answers with status {status}{code}{meaning}"))
}
