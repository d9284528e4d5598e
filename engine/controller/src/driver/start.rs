//! Opening the metadata log and the peer port.

use std::rc::Rc;

use skidway_host::{Host, Listener};
use skidway_metadata::Versions;
use skidway_peer::{Peer, Voters};
use skidway_settings::Settings;

use super::generations::Generations;
use super::state::Driver;
use super::store::Store;
use super::{Config, Hooks, StartError, accept, snapshots, timers, writer};
use crate::raft::{Log, Quorum};

pub(crate) async fn start(
    host: Host,
    config: Config,
    hooks: Rc<dyn Hooks>,
) -> Result<Rc<Driver>, StartError> {
    let (store, log) = Store::open(&host, &config).await?;
    let settings = config.settings;
    let (listener, address) = listen(&host, &settings, &log).await?.unzip();
    let address = address.unwrap_or_default();
    let listed = settings.voters.iter().map(|voter| (voter.id, voter.address.to_string()));
    let mut voters: Voters = listed.collect();
    if voters.is_empty() {
        voters.insert(settings.node_id, address.clone());
    }
    let me = Peer {
        node: settings.node_id,
        directory: store.directory(),
        incarnation: host.system.random(),
        cluster: store.quorum_state().cluster,
        blank: store.quorum_state().blank,
        controller: settings.roles.controller,
        address,
        voters,
        versions: Versions {
            upgrades_automatically: settings.upgrade_automatically,
            ..Versions::default()
        },
    };
    let generations = Generations::new(config.generation, &log);
    let quorum = Quorum::new(me, log, host.system.random());
    let bound = listener.as_ref().map(|listener| listener.local_address());
    let driver = Rc::new(Driver::new(host, settings, hooks, quorum, generations, bound));
    driver.update(|_| ());
    driver.spawn(|driver| writer::run(driver, store));
    driver.spawn(snapshots::keep_taking);
    driver.spawn(timers::tick);
    if let Some(listener) = listener {
        driver.spawn(|driver| accept::run(driver, listener));
        driver.spawn(timers::elect_early);
    }
    Ok(driver)
}

/// Binds the peer port, and gives the address to tell others.
async fn listen(
    host: &Host,
    settings: &Settings,
    log: &Log,
) -> Result<Option<(Box<dyn Listener>, String)>, StartError> {
    // One of several voters needs its port even if it is started without --voters.
    let membership = log.latest_membership();
    let own = membership
        .get(settings.node_id)
        .filter(|_| membership.voters().any(|it| it.node != settings.node_id));
    let stored = own.map(|member| member.address.clone());
    let Some(address) = settings.peer_listen.as_ref().map(ToString::to_string).or(stored) else {
        return Ok(None);
    };
    let listener = host.network.listen(&address).await;
    let listener = listener.map_err(|error| StartError::Listen(address.clone(), error))?;
    settings.check_peer_port(&listener.local_address().into())?;
    let advertised = settings.advertised_to_peers(listener.local_address().port());
    Ok(Some((listener, advertised.map_or(address, |it| it.to_string()))))
}
