//! Which brokers are up, and what their data directories hold.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use skidway_client::Admin;
use skidway_client::admin::{Broker, Cluster, LogDir, Resource};
use skidway_settings::CordonedDirs;

use crate::failure::{Failure, FailureKind, Result};
use crate::phrases::list;
use crate::target::Target;

/// The data directories of each of `brokers`, or an error for one that does not answer in time.
pub(crate) async fn disks(
    admin: &Admin,
    target: &Target,
    brokers: impl IntoIterator<Item = i32>,
) -> BTreeMap<i32, Result<Vec<LogDir>>> {
    let asked = brokers.into_iter().map(async |id| {
        let answer = tokio::time::timeout(target.connect_timeout() * 3 / 2, admin.log_dirs(id));
        let silent =
            |_| Failure::new(FailureKind::Unavailable, format!("broker {id} does not answer"));
        (id, answer.await.map_err(silent).and_then(|dirs| Ok(dirs?)))
    });
    join_all(asked).await.into_iter().collect()
}

/// Some configs of each live broker that answers in time, and lets the caller read them.
pub(crate) async fn configs<const N: usize>(
    admin: &Admin,
    target: &Target,
    cluster: &Cluster,
    names: [&str; N],
) -> BTreeMap<i32, [String; N]> {
    let asked = live(cluster).map(async |id| {
        let resource = Resource::Broker(id);
        let answer = tokio::time::timeout(target.connect_timeout(), admin.configs(&resource));
        let configs = answer.await.ok()?.ok()?;
        let value = |name| configs.iter().find(|it| it.name == name)?.value.clone();
        Some((id, names.map(|name| value(name).unwrap_or_default())))
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// The live brokers that are known to take no new replicas in any directory.
pub(crate) async fn cordoned(admin: &Admin, target: &Target, cluster: &Cluster) -> BTreeSet<i32> {
    let configs = configs(admin, target, cluster, [CordonedDirs::NAME, "log.dirs"]).await;
    let is_cordoned = |[cordoned, dirs]: &[String; 2]| {
        CordonedDirs::parse(cordoned).covers(&Vec::from_iter(dirs.split(',').map(str::trim)))
    };
    configs.into_iter().filter(|(_, it)| is_cordoned(it)).map(|(id, _)| id).collect()
}

pub(crate) fn live(cluster: &Cluster) -> impl Iterator<Item = i32> {
    cluster.brokers.iter().filter(|it| !it.is_fenced).map(|it| it.id)
}

/// The registered broker with this id, up or down.
pub(crate) fn find(cluster: &Cluster, id: i32) -> Result<&Broker> {
    cluster.brokers.iter().find(|it| it.id == id).ok_or_else(|| {
        let known = list(cluster.brokers.iter().map(|it| it.id));
        Failure::failed(format!("there is no broker {id}")).hint(format!("the brokers are {known}"))
    })
}
