//! `skidway cluster upgrade`, and what `cluster status` says of versions.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skidway_client::Admin;
use skidway_client::admin::Versions;

use crate::failure::{Failure, Result};
use crate::output::Output;

pub(super) async fn run(admin: &Admin, out: &mut Output) -> Result {
    let Some(Versions { current, newest, .. }) = admin.versions().await? else {
        return Err(Failure::failed(
            "no broker runs Skidway 0.2.0 or later: restart each node with the new release first",
        ));
    };
    // Ask even if the version looks current: this broker's metadata may be stale, and repeating an
    // upgrade does no harm.
    admin.upgrade(newest).await?;
    let sentence = if current == newest {
        format!("The cluster is at version {newest} already.")
    } else {
        format!("Raised the cluster from version {current} to {newest}.")
    };
    out.done(sentence, &json!({ "version": newest, "previous": current }))
}

pub(super) fn describe_version(versions: &Versions) -> String {
    let Versions { current, newest, .. } = versions;
    if current < newest {
        format!("{current}, not yet raised to {newest}")
    } else {
        current.to_string()
    }
}

/// As in `0.1.0 on node 3; 0.2.0 on nodes 1, 2`.
pub(super) fn describe_releases(versions: &Versions) -> String {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (id, release) in &versions.releases {
        let release = release.as_deref().unwrap_or("unknown");
        nodes.entry(release).or_default().push(id.to_string());
    }
    let groups = nodes.iter().map(|(release, ids)| {
        let noun = if ids.len() == 1 { "node" } else { "nodes" };
        format!("{release} on {noun} {}", ids.join(", "))
    });
    Vec::from_iter(groups).join("; ")
}

pub(super) fn releases_as_json(versions: &Versions) -> Value {
    versions.releases.iter().map(|(id, release)| json!({ "id": id, "release": release })).collect()
}
