//! Chooses the proxy for an address, by curl's rules.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use crate::sys::env::Env;

/// Returns the variable that names the proxy for `url`, and its value.
pub fn for_url(url: &Url, env: &Env) -> Option<(&'static str, String)> {
    let first = |names: &[&'static str]| names.iter().find_map(|&name| Some((name, env.text(name)?)));
    if first(&["no_proxy", "NO_PROXY"]).is_some_and(|(_, list)| is_exempt(url, &list)) {
        return None;
    }
    let of_scheme =
        if url.scheme() == "https" { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    first(&of_scheme).or_else(|| first(&["all_proxy", "ALL_PROXY"]))
}

/// `list` has names, addresses and ranges, between commas or blanks. A name covers its subdomains.
fn is_exempt(url: &Url, list: &str) -> bool {
    let has_address = |entry: &str, address: IpAddr| match entry.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(listed) => listed == address,
        Err(_) => entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address)),
    };
    let covers = |entry: &str| match url.host() {
        _ if entry == "*" => true,
        Some(Host::Domain(host)) => {
            let name = entry.trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
            let prefix = host.trim_end_matches('.').strip_suffix(&name);
            prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
        }
        Some(Host::Ipv4(address)) => has_address(entry, address.into()),
        Some(Host::Ipv6(address)) => has_address(entry, address.into()),
        None => false,
    };
    list.split([',', ' ', '\t']).filter(|entry| !entry.is_empty()).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_own_variable() {
        let chosen = |url: &str, variables: &[(&str, &str)]| {
            for_url(&url.parse().unwrap(), &variables.iter().copied().collect()).map(|(name, _)| name)
        };
        assert_eq!(chosen("http://a.test", &[("https_proxy", "p")]), None);
        assert_eq!(chosen("https://a.test", &[("http_proxy", "p")]), None);
        assert_eq!(
            chosen("https://a.test", &[("ALL_PROXY", "p"), ("HTTPS_PROXY", "p")]),
            Some("HTTPS_PROXY")
        );
        assert_eq!(chosen("http://a.test", &[("all_proxy", "p")]), Some("all_proxy"));
        assert_eq!(chosen("http://a.test", &[("http_proxy", "p"), ("NO_PROXY", "a.test")]), None);
    }

    #[test]
    fn the_exempt_are_names_subdomains_and_ranges() {
        let list = "Corp.test, .lab.test 10.1.0.0/16,192.0.2.7, ::1 ,fd00::/8";
        for host in
            ["corp.test", "a.b.corp.test.", "lab.test", "10.1.200.3", "192.0.2.7", "[::1]", "[fd12::1]"]
        {
            assert!(is_exempt(&format!("http://{host}:81/").parse().unwrap(), list), "{host}");
        }
        for host in ["notcorp.test", "corp.test.other", "10.2.0.1", "192.0.2.70", "[fe80::1]"] {
            assert!(!is_exempt(&format!("http://{host}/").parse().unwrap(), list), "{host}");
        }
        assert!(is_exempt(&"http://any.test".parse().unwrap(), "*"));
    }
}
