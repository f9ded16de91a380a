//! Where the shared store is, and who we are to it. No message here repeats a variable's value, which
//! may hold a secret.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use rusty_s3::{Bucket, Credentials, UrlStyle};
use url::Url;

use crate::sys::env::Env;
use crate::text::path_of;

const FORMS: &str = "help: give file:/FOLDER, http://HOST/PATH, https://HOST/PATH or s3://BUCKET/PREFIX";

#[derive(Clone)]
pub enum Address {
    Folder(PathBuf),
    /// `base` ends with a slash, and holds no user or password.
    Http {
        base: Url,
        authorization: Option<String>,
    },
    /// Requests with no credentials go unsigned.
    S3 {
        bucket: Box<Bucket>,
        prefix: String,
        credentials: Option<Credentials>,
    },
}

impl Address {
    pub fn read(env: &Env) -> Result<Option<Self>> {
        let Some(text) = env.get("HIPDRV_CACHE_URL") else { return Ok(None) };
        let bytes = text.as_encoded_bytes();
        // A path after one slash is taken as it is written, whatever bytes and signs it holds.
        match bytes.strip_prefix(b"file:").filter(|path| path.starts_with(b"/") && !path.starts_with(b"//")) {
            Some(path) if !path.contains(&b'|') => Ok(Some(Self::Folder(path_of(path).into()))),
            _ => Self::parse(&percent_encode(bytes, &AsciiSet::EMPTY).to_string(), env).map(Some),
        }
    }

    fn parse(text: &str, env: &Env) -> Result<Self> {
        let url = Url::parse(text).with_context(|| format!("HIPDRV_CACHE_URL is no URL\n  {FORMS}"))?;
        ensure!(
            url.query().or(url.fragment()).is_none() && !url.path().contains('|'),
            "HIPDRV_CACHE_URL has a ?, # or |, and takes no attributes\n  {FORMS}"
        );
        ensure!(
            url.scheme() == "file" || !may_hold_password_in_path(text, &url),
            "HIPDRV_CACHE_URL has an @ after a slash, so it is not clear where its host starts\n  \
             help: in a password write / as %2F and \\ as %5C; in a path write @ as %40"
        );
        let folder =
            || url.to_file_path().ok().filter(|_| text.get(5..).is_some_and(|rest| rest.starts_with('/')));
        Ok(match url.scheme() {
            "file" => Self::Folder(
                folder().with_context(|| format!("HIPDRV_CACHE_URL has no absolute path\n  {FORMS}"))?,
            ),
            "http" | "https" => Self::http(url, env)?,
            "s3" => Self::s3(&url, env)?,
            _ => bail!("HIPDRV_CACHE_URL names a kind of store that hipdrv does not know\n  {FORMS}"),
        })
    }

    fn http(mut base: Url, env: &Env) -> Result<Self> {
        let user = (!base.username().is_empty()).then(|| {
            let pair = format!("{}:{}", base.username(), base.password().unwrap_or_default());
            format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>()))
        });
        let _ = (base.set_password(None), base.set_username(""));
        base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
        Ok(Self::Http { base, authorization: token(env)?.map(|token| format!("Bearer {token}")).or(user) })
    }

    fn s3(url: &Url, env: &Env) -> Result<Self> {
        let name = url
            .host_str()
            .filter(|name| !name.is_empty() && url.username().is_empty() && url.port().is_none());
        let name = name.with_context(|| format!("HIPDRV_CACHE_URL names no bucket\n  {FORMS}"))?;
        let region = env.text("AWS_REGION").or(env.text("AWS_DEFAULT_REGION")).unwrap_or("us-east-1".into());
        let own = env.text("AWS_ENDPOINT_URL_S3").or(env.text("AWS_ENDPOINT_URL"));
        // Amazon's certificate does not cover a bucket with a dot in its name.
        let style = if own.is_some() || name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = own.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let parsed = Url::parse(&format!("{}/", endpoint.trim_end_matches('/'))).ok();
        let bucket = parsed
            .filter(|url| !may_hold_password_in_path(&endpoint, url))
            .and_then(|endpoint| Bucket::new(endpoint, style, name.to_owned(), region).ok())
            .context(
                "the AWS_ variables give no address for the bucket\n  \
             help: set AWS_REGION to a region's name, or AWS_ENDPOINT_URL to https://HOST",
            )?;
        let credentials = match (env.text("AWS_ACCESS_KEY_ID"), env.text("AWS_SECRET_ACCESS_KEY")) {
            (Some(key), Some(secret)) => Some(match env.text("AWS_SESSION_TOKEN") {
                Some(token) => Credentials::new_with_token(key, secret, token),
                None => Credentials::new(key, secret),
            }),
            (None, None) => None,
            _ => bail!(
                "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set\n  help: set both, or neither"
            ),
        };
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let prefix = path.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        Ok(Self::S3 { bucket: Box::new(bucket), prefix, credentials })
    }

    /// Returns the URL of a store that has a server.
    pub fn server(&self) -> Option<&Url> {
        match self {
            Self::Folder(_) => None,
            Self::Http { base, .. } => Some(base),
            Self::S3 { bucket, .. } => Some(bucket.base_url()),
        }
    }

    /// Returns the address with no secret in it.
    pub fn shown(&self) -> String {
        match self {
            Self::Folder(folder) => format!("file:{}", folder.display()),
            Self::Http { base, .. } => base.to_string(),
            Self::S3 { bucket, prefix, .. } => format!("s3://{}/{prefix}", bucket.name()),
        }
    }

    /// Returns the credentials and other settings that decide how the store answers.
    pub fn access(&self) -> Vec<&str> {
        match self {
            Self::Folder(_) => Vec::new(),
            Self::Http { authorization, .. } => authorization.iter().map(String::as_str).collect(),
            Self::S3 { bucket, credentials, .. } => {
                let keys = credentials.iter().flat_map(|own| [own.key(), own.secret()]);
                keys.chain([bucket.base_url().as_str(), bucket.region()]).collect()
            }
        }
    }

    /// A server with Bazel's protocol takes only a digest after `ac/`.
    pub fn is_flat(&self) -> bool {
        matches!(self, Self::Http { base, .. } if base.path().ends_with("/ac/"))
    }
}

/// A slash ends the host. So `https://ci:12/secret@host` parses as the host `ci`, the port 12, and a path
/// that holds the password, which would be shown and sent to that host.
fn may_hold_password_in_path(text: &str, url: &Url) -> bool {
    let before_host = text.rsplit_once('@').map_or("", |(before, _)| before);
    let after_scheme = before_host.split_once(':').map_or("", |(_, rest)| rest);
    // The parser drops `NAME/..` from a path, so the text decides where the path starts.
    let has_slash = after_scheme.trim_start_matches(['/', '\\']).contains(['/', '\\']);
    after_scheme.contains(':') && (has_slash || url.path().contains('@'))
}

fn token(env: &Env) -> Result<Option<String>> {
    let token = match (env.text("HIPDRV_CACHE_TOKEN"), env.path("HIPDRV_CACHE_TOKEN_FILE")) {
        (Some(token), _) => token,
        (None, Some(file)) => fs::read_to_string(file).map_err(|error| {
            anyhow::anyhow!("cannot read HIPDRV_CACHE_TOKEN_FILE: {error}\n  help: name a file that holds the token, or unset it")
        })?,
        (None, None) => return Ok(None),
    };
    ensure!(
        token.trim().bytes().all(|byte| byte.is_ascii_graphic()),
        "the shared cache's token has a blank, or a character that HTTP does not allow\n  \
         help: give the token alone, without 'Bearer'"
    );
    Ok(Some(token.trim().to_owned()).filter(|token| !token.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<Address> {
        Address::parse(url, &Env::default())
    }

    #[test]
    fn no_password_is_shown_or_taken_for_a_host() {
        let pieces =
            ["SECRET", "12", "/", "/..", "\\", "@", ":", "?", "#", "|", "%", "%2F", " ", "\t", "[", "é"];
        let mut rng = fastrand::Rng::with_seed(19);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let password: String = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let start = rng.choice(["https://ci", "http://", "s3://ci", "ftp://ci", "http:ci"]).unwrap();
            match read(&format!("{start}:{password}@host/c")) {
                Ok(address) => {
                    assert!(address.shown().ends_with("://host/c/"), "{password:?}: {}", address.shown());
                    accepted += 1;
                }
                Err(error) => assert!(!format!("{error:#}").contains("SECRET"), "{password:?}"),
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn a_path_may_have_an_at_sign_where_no_password_can_be_meant() {
        assert_eq!(read("https://host/a@b").unwrap().shown(), "https://host/a@b/");
        assert_eq!(read("https://host:8/a%40b").unwrap().shown(), "https://host:8/a%40b/");
    }
}
