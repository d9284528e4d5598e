//! Which `Host` headers can't come from another site's page.
//!
//! Whoever owns a domain can point it at this port, and a browser then lets that domain's pages read
//! the answers (DNS rebinding). Their requests still carry the domain's name.

use std::fs;
use std::net::IpAddr;

use hyper::http::uri::Authority;
use skidway_settings::Settings;

/// Nobody can register a name under these.
const PRIVATE_DOMAINS: [&str; 5] =
    [".localhost", ".internal", ".home.arpa", ".svc", ".cluster.local"];

/// The node's own names and those of `http.allowed.hosts`, as [`canonical`] gives them.
pub(super) struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    pub(super) fn new(settings: &Settings) -> Self {
        let listeners = settings.listeners().into_iter();
        let for_clients = listeners.flat_map(|it| [settings.advertised(&it, 0), Some(it.address)]);
        let others = [
            Some(settings.http.clone()),
            settings.peer_listen.clone(),
            settings.advertised_to_peers(0),
        ];
        let own = for_clients.chain(others).flatten().map(|it| it.host);
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let all = own.chain(machine).chain(settings.http_allowed_hosts.iter().cloned());
        Self(all.map(|name| canonical(name.trim())).collect())
    }

    /// Whether a request for this host, which may have a port, is meant for this node.
    pub(super) fn allow(&self, authority: &[u8]) -> bool {
        let Ok(authority) = Authority::try_from(authority) else {
            return false;
        };
        let host = canonical(authority.host());
        let matches = |allowed: &String| match allowed.strip_prefix('*') {
            Some(domain) => host.ends_with(domain),
            None => host == *allowed,
        };
        // A name without a dot is resolved by the local network, as a container's is.
        !host.contains('.')
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || PRIVATE_DOMAINS.iter().any(|domain| host.ends_with(domain))
            || self.0.iter().any(matches)
    }
}

fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_no_other_site_can_have_are_allowed() {
        let settings = Settings::from_pairs([
            ("advertise", "Broker.example.com:9092"),
            ("http.allowed.hosts", "status.example.com, *.example.net"),
        ]);
        let hosts = AllowedHosts::new(&settings.unwrap());
        for allowed in [
            "10.1.2.3:9644",
            "[::ffff:10.1.2.3]:9644",
            "[::1]",
            "localhost",
            "skidway:80",
            "skidway.prod.svc:9644",
            "skidway.prod.svc.cluster.local.",
            "broker.EXAMPLE.com.:1",
            "status.example.com",
            "a.b.example.net",
        ] {
            assert!(hosts.allow(allowed.as_bytes()), "{allowed}");
        }
        for refused in [
            "example.org:9644",
            "localhost.example.org",
            "10.1.2.3.example.org",
            "broker.example.com.example.org",
            "other.example.com",
            "badexample.net",
            "localhost@example.org",
            "a b",
        ] {
            assert!(!hosts.allow(refused.as_bytes()), "{refused}");
        }
    }
}
