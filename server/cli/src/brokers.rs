//! Which brokers are up, and what their data directories hold.

use std::collections::BTreeMap;

use futures::future::join_all;
use skidway_client::Admin;
use skidway_client::admin::{Cluster, LogDir};

use crate::failure::{Failure, FailureKind, Result};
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

pub(crate) fn live(cluster: &Cluster) -> impl Iterator<Item = i32> {
    cluster.brokers.iter().filter(|it| !it.is_fenced).map(|it| it.id)
}
