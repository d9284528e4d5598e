//! Finding listeners that would use the same port, without binding any.

use std::net::IpAddr;

use skidway_settings::{Address, Settings};

/// A message about each such pair.
pub(super) fn conflicts(settings: &Settings) -> Vec<String> {
    let clients = settings.listeners().into_iter();
    let mut all =
        Vec::from_iter(clients.map(|it| (format!("the listener {}", it.name), it.address)));
    all.extend(settings.peer_listen.clone().map(|address| ("the peer port".into(), address)));
    all.push(("the HTTP port".into(), settings.http.clone()));

    let mut found = Vec::new();
    for (index, (name, address)) in all.iter().enumerate() {
        if let Some((first, taken)) = all[..index].iter().find(|it| overlap(&it.1, address)) {
            found.push(format!(
                "{first} at {taken} and {name} at {address} cannot share port {}: \
                 give one of them another port",
                address.port
            ));
        }
    }
    found
}

fn overlap(one: &Address, other: &Address) -> bool {
    if one.port != other.port || one.port == 0 {
        return false;
    }
    if one.host.eq_ignore_ascii_case(&other.host) {
        return true;
    }
    let (ours, theirs) = (ips(one), ips(other));
    ours.iter().any(|&ip| theirs.iter().any(|&it| covers(ip, it) || covers(it, ip)))
}

/// A name that does not resolve gives none here. It fails later, when it is bound.
fn ips(address: &Address) -> Vec<IpAddr> {
    let found = skidway_linux::resolve(&address.to_string()).into_iter().flatten();
    found.map(|it| it.ip().to_canonical()).collect()
}

/// Linux gives a socket on `[::]` the port on every IPv4 address too.
fn covers(bound: IpAddr, other: IpAddr) -> bool {
    bound == other || bound.is_unspecified() && (bound.is_ipv6() || other.is_ipv4())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflicts_in(line: &str) -> Vec<String> {
        let pairs = line.split(' ').map(|it| it.split_once('=').unwrap());
        conflicts(&Settings::from_pairs(pairs).unwrap())
    }

    #[test]
    fn every_kind_of_listener_is_compared_with_every_other() {
        let two = "listeners=A://127.0.0.1:1,B://127.0.0.1:1 \
                   listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT";
        for (line, first, second) in [
            (two, "listener A", "listener B"),
            ("listen=127.0.0.1:9644", "listener PLAINTEXT", "HTTP port"),
            ("peer.listen=127.0.0.1:9092", "listener PLAINTEXT", "peer port"),
            ("controller.quorum.voters=1@127.0.0.1:9644", "peer port", "HTTP port"),
        ] {
            let found = conflicts_in(line);
            assert_eq!(found.len(), 1, "{line}");
            assert!(found[0].contains(first) && found[0].contains(second), "{found:?}");
        }
        let controller = "process.roles=controller controller.quorum.voters=1@127.0.0.1:9092";
        assert_eq!(conflicts_in(controller), [""; 0]);
    }

    #[test]
    fn a_wildcard_or_a_name_takes_the_port_on_the_addresses_that_it_stands_for() {
        for (one, other, expected) in [
            ("0.0.0.0:1", "127.0.0.1:1", true),
            ("[::]:1", "127.0.0.1:1", true),
            ("[::]:1", "0.0.0.0:1", true),
            ("localhost:1", "127.0.0.1:1", true),
            ("0.0.0.0:1", "[::1]:1", false),
            ("127.0.0.2:1", "127.0.0.1:1", false),
            ("127.0.0.1:1", "127.0.0.1:2", false),
            ("127.0.0.1:0", "127.0.0.1:0", false),
        ] {
            let (one, other) = (one.parse().unwrap(), other.parse().unwrap());
            assert_eq!(overlap(&one, &other), expected, "{one} and {other}");
            assert_eq!(overlap(&other, &one), expected, "{other} and {one}");
        }
    }
}
