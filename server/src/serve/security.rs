//! Loading the node's secrets and certificates, and logging which ports are protected.

use std::sync::Arc;

use skidway_settings::{ClientAuth, Listener, Secrets, Settings};
use tracing::{info, warn};

use super::error::ServeError;
use crate::secrets;
use crate::tls::Certificates;

/// With `is_strict`, any certificate that is not valid now is an error, even if the node could
/// start with it.
pub(super) fn load(
    settings: &Settings,
    is_strict: bool,
) -> Result<(Secrets, Arc<Certificates>), ServeError> {
    if let Some(address) = &settings.peer_listen {
        settings.check_peer_port(address)?;
    }
    let (secrets, certificates) = (secrets::load(settings)?, Certificates::load(settings)?);
    if is_strict {
        certificates.check_dates()?;
    } else {
        certificates.check_can_serve(settings.listeners().len())?;
    }
    Ok((secrets, certificates))
}

pub(super) fn log_startup(settings: &Settings) {
    log_peer_port(settings);
    if settings.http_tls().is_some() {
        info!("the HTTP port has TLS");
    } else if settings.authorizes && !settings.http.is_loopback() {
        warn!(
            "the HTTP port has logins without TLS: set http.tls, or passwords travel in the clear"
        );
    }
    for listener in settings.listeners() {
        let Listener { name, address, .. } = &listener;
        let (tls, sasl) = (listener.tls.as_ref(), listener.sasl.as_ref());
        let wants_certificate = tls.is_some_and(|it| it.client_auth == ClientAuth::Required);
        let mechanisms = sasl.iter().flat_map(|it| &it.mechanisms);
        let mechanisms = Vec::from_iter(mechanisms.map(|it| it.name()));
        let kind = if wants_certificate { "mutual TLS" } else { "TLS" };
        let protections = [tls.map(|_| kind).as_slice(), &mechanisms].concat();
        if !protections.is_empty() {
            info!("the listener {name} has {}", protections.join(", "));
        }
        if address.is_loopback() {
            continue;
        }
        if sasl.is_none() && !wants_certificate {
            let may = if settings.authorizes {
                "do what User:ANONYMOUS may"
            } else {
                "read, write and delete everything"
            };
            warn!("the listener {name} is open: anyone who reaches {address} can {may}");
        } else if tls.is_none() && mechanisms.contains(&"PLAIN") {
            warn!("the listener {name} has PLAIN without TLS: passwords travel in the clear");
        }
    }
}

fn log_peer_port(settings: &Settings) {
    if settings.keeps_peer_port_closed() {
        info!(
            "this node is a cluster by itself, and opens no peer port. For other nodes to join, \
             set peer.secret.file"
        );
    }
    let Some(address) = settings.peer_listen.as_ref().filter(|it| !it.is_loopback()) else {
        return;
    };
    if !settings.authenticates_peers() {
        warn!(
            "the peer port is open: anyone who reaches {address} can act as a node of the cluster"
        );
    }
    // Debian gives a machine's own name the address 127.0.1.1.
    let found = skidway_linux::resolve(&address.to_string()).unwrap_or_default();
    if !found.is_empty() && found.iter().all(|it| it.ip().is_loopback()) {
        warn!(
            "the peer port's name {} resolves to a loopback address here, which other machines cannot \
             reach: give --peer-listen :{}, or correct /etc/hosts",
            address.host, address.port
        );
    }
}
