//! GET and PUT, to a web server or to S3.

use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rusty_s3::S3Action;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Error};
use url::Url;

use super::address::Address;
use super::too_large;
use crate::sys::threads::timed_out;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Long enough for clocks that differ by what S3 allows.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// As many as look things up at once.
const CONNECTIONS: usize = 16;

pub struct Client {
    timeout: Duration,
    /// Made on first use, since loading the certificates takes longer than a local hit.
    agent: OnceLock<Agent>,
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, agent: OnceLock::new() }
    }

    pub fn get(&self, address: &Address, name: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut response = self.send(address, Method::GET, name, &[])?;
        let (status, body) = (response.status().as_u16(), response.body_mut());
        if status != 200 {
            // Only a connection that was read to its end is used again.
            let _ = io::copy(&mut body.as_reader().take(64 << 10), &mut io::sink());
            return if status == 404 { Ok(None) } else { Err(refusal(address, status)) };
        }
        if body.content_length().is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        body.with_config().limit(limit).read_to_vec().map(Some).map_err(|error| self.plain(error))
    }

    pub fn put(&self, address: &Address, name: &str, entry: &[u8]) -> io::Result<()> {
        let mut response = self.send(address, Method::PUT, name, entry)?;
        let _ = io::copy(&mut response.body_mut().as_reader().take(64 << 10), &mut io::sink());
        let status = response.status();
        if status.is_success() { Ok(()) } else { Err(refusal(address, status.as_u16())) }
    }

    /// Tries a second time within the timeout, since a busy server drops or refuses a request now and then.
    fn send(&self, to: &Address, method: Method, name: &str, entry: &[u8]) -> io::Result<Response<Body>> {
        let (url, authorization) = locate(to, &method, name)?;
        let (agent, started) = (self.agent.get_or_init(|| agent(&url, self.timeout)), Instant::now());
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
        match attempt() {
            Ok(response) if matches!(response.status().as_u16(), 429 | 500 | 502..=504) => attempt(),
            Err(Error::Io(_)) => attempt(),
            first => first,
        }
        .map_err(|error| self.plain(error))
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
fn agent(url: &Url, timeout: Duration) -> Agent {
    let found = (url.scheme() == "https").then(rustls_native_certs::load_native_certs);
    let roots =
        found.iter().flat_map(|found| &found.certs).map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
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

fn refusal(address: &Address, status: u16) -> io::Error {
    let meaning = match (status, address) {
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
    io::Error::other(format!("it answers with status {status}{meaning}"))
}
