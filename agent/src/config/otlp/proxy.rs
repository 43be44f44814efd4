//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, read as Go's exporters read them.

use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::variables::Variables;

pub const VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"];

fn is_local(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// gRPC takes `HTTPS_PROXY` even without TLS, since it always needs a tunnel.
pub fn choose(variables: &mut Variables, url: &Uri, needs_tunnel: bool) -> Option<Intercept> {
    let get = |name: &str| variables.get(name).or(variables.get(&name.to_lowercase()));
    let name = if needs_tunnel { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let proxy = get(name).filter(|_| !is_local(url))?;
    let intercept = |proxy: &str| {
        Matcher::builder().all(proxy).no(get("NO_PROXY").unwrap_or_default()).build().intercept(url)
    };
    // Any valid proxy tells whether NO_PROXY exempts the endpoint.
    intercept("http://proxy")?;
    let found = intercept(proxy).filter(|found| found.uri().scheme_str() == Some("http"));
    if found.is_none() {
        // The value can hold a password.
        variables.warn(format!(
            "ignoring {name}: only a proxy of the form http://[USER:PASSWORD@]HOST:PORT can be used"
        ));
    }
    found
}
