//! Hanging transactions: those that a partition holds open, and no coordinator knows of.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use skidway_client::admin::{OpenTransaction, Partition};
use skidway_client::{Admin, ErrorKind, TopicPartition};

use super::{is_open, time_and_age};
use crate::failure::{Failure, Result};
use crate::output::{Output, confirm, print_notice, print_tip};
use crate::phrases::count;
use crate::table::{Table, row};
use crate::{topic, values};

const STATE_TOPIC: &str = "__transaction_state";

/// How many transactional ids are described at once.
const PARALLEL: usize = 16;

pub(super) async fn list(
    admin: &Admin,
    out: &mut Output,
    topics: &[String],
    older_than: Duration,
) -> Result {
    let mut partitions = Vec::new();
    if topics.is_empty() {
        partitions = topic::all_partitions(admin).await?;
    }
    for name in topics {
        partitions.extend(topic::find(admin, name).await?.partitions);
    }
    let (led, offline): (Vec<Partition>, _) =
        partitions.into_iter().partition(|it| it.leader.is_some());
    if let [first, ..] = &offline[..] {
        let (number, first) = (count(offline.len(), "offline partition"), &first.id);
        print_notice(format!("warning: cannot look in {number}, such as {first}"));
    }
    let mut open = admin.open_transactions(led.into_iter().map(|it| it.id)).await?;
    // Producers choose timestamps, so one far in the future does not make a record new.
    let now = values::unix_now();
    let is_old = |time: i64| u128::from(now.abs_diff(time)) >= older_than.as_millis();
    open.retain(|it| it.last_timestamp.is_none_or(is_old));
    let hanging = hanging_among(admin, open).await?;
    if out.is_json {
        return out.json(&Vec::from_iter(hanging.iter().map(described)));
    }
    if hanging.is_empty() {
        let age = humantime::format_duration(older_than);
        return out.line(format!("No transaction has been hanging for {age} or more."));
    }
    let mut table = Table::new(&["TOPIC", "PARTITION", "START-OFFSET", "PRODUCER", "LAST-RECORD"]);
    for it in &hanging {
        let (id, last) = (&it.partition, it.last_timestamp.map(time_and_age));
        row!(table, id.topic(), id.partition(), it.start_offset, it.producer_id, last);
    }
    out.table(&table)?;
    out.flush()?;
    print_tip("`skidway transaction abort --topic T --partition N --start-offset N` ends one.");
    Ok(())
}

pub(super) async fn abort(
    admin: &Admin,
    out: &mut Output,
    (name, index): (&str, i32),
    start_offset: i64,
    is_confirmed: bool,
) -> Result {
    let id = topic::partition(&topic::find(admin, name).await?, index)?.id.clone();
    let subject = format!("transaction at offset {start_offset} of {id}");
    let mut open = admin.open_transactions([id.clone()]).await?;
    open.retain(|it| it.start_offset == start_offset);
    if open.is_empty() {
        let hint = "`skidway transaction find-hanging` shows where each starts";
        return Err(Failure::failed(format!("there is no open {subject}")).hint(hint));
    }
    if let Some(owner) = coordinated(admin, &open).await?.into_values().next() {
        let message = format!("the {subject} does not hang: it belongs to {owner:?}");
        let hint = "give that id to `skidway transaction abort`, to abort it in all its partitions";
        return Err(Failure::failed(message).hint(hint));
    }
    if !is_confirmed {
        confirm(format!("Abort the {subject}? Consumers of committed records will skip it."))?;
    }
    // A marker ends whichever transaction the producer has open by now.
    let Some(it) = hanging_among(admin, open).await?.pop() else {
        return Err(Failure::failed(format!("the {subject} hangs no longer")));
    };
    admin.abort_open_transaction(&it).await?;
    out.done(format!("Aborted the {subject}."), &json!({ "aborted": described(&it) }))
}

fn described(it: &OpenTransaction) -> Value {
    json!({
        "topic": it.partition.topic(), "partition": it.partition.partition(),
        "start_offset": it.start_offset, "producer_id": it.producer_id,
        "producer_epoch": it.producer_epoch, "last_timestamp": it.last_timestamp,
    })
}

async fn hanging_among(
    admin: &Admin,
    mut open: Vec<OpenTransaction>,
) -> Result<Vec<OpenTransaction>> {
    if open.is_empty() {
        return Ok(open);
    }
    let known = coordinated(admin, &open).await?;
    open.retain(|it| !known.contains_key(&(it.producer_id, it.partition.clone())));
    // One that ended while the coordinators were asked is unknown to them too.
    let suspects = BTreeSet::from_iter(open.iter().map(|it| (&it.partition, it.start_offset)));
    let mut still = admin.open_transactions(suspects.iter().map(|it| it.0.clone())).await?;
    still.retain(|it| suspects.contains(&(&it.partition, it.start_offset)));
    Ok(still)
}

/// The transactional id of each producer in `open`, by the partitions that its coordinator knows.
async fn coordinated(
    admin: &Admin,
    open: &[OpenTransaction],
) -> Result<BTreeMap<(i64, TopicPartition), String>> {
    let state = admin.topic(STATE_TOPIC).await.map(|it| it.partitions).unwrap_or_default();
    if let Some(offline) = state.iter().find(|it| it.leader.is_none()) {
        let message =
            format!("{} has no leader, so its transactions would seem to hang", offline.id);
        return Err(Failure::failed(message).hint("bring that partition back first"));
    }
    let producers = BTreeSet::from_iter(open.iter().map(|it| it.producer_id));
    let mut listed = admin.transactions().await?;
    listed.retain(|it| producers.contains(&it.producer_id) && is_open(&it.state));
    let describe = |id: String| async move {
        match admin.transaction(&id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    };
    let asked = stream::iter(listed).map(|it| describe(it.id)).buffer_unordered(PARALLEL);
    let mut known = BTreeMap::new();
    for it in asked.try_collect::<Vec<_>>().await?.into_iter().flatten() {
        known.extend(it.partitions.into_iter().map(|id| ((it.producer_id, id), it.id.clone())));
    }
    Ok(known)
}
