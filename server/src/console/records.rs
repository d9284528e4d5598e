//! `/api/records`: a page of one partition's records, or of several partitions' merged by time.
//!
//! A place in several partitions is their offsets, joined by commas. An empty item leaves out a
//! partition whose place is unknown because its leader did not answer.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::future::join_all;
use serde_json::{Value, json};
use skidway_metadata::Topic;
use skidway_report::records::{Position, RecordReport, RecordsQuery, RecordsReport};
use skidway_security::acl::Operation::Read;
use skidway_security::acl::ResourceType;

use super::parameters::{Parameters, number};
use super::reports::Timing;
use super::{ApiCall, ApiError, topics};

/// The most partitions that are merged. Of a topic with more, the first is the default.
const MAX_PARTITIONS: usize = 64;

/// What is shown of each record in a list, and of one that is asked for by itself.
const LISTED_BYTES: usize = 2 << 10;
const SINGLE_BYTES: usize = 256 << 10;

/// What one page may read and inflate, in all its partitions together.
const SCANNED_BYTES: usize = 32 << 20;

pub(super) async fn page(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    call.require_admission()?;
    let name = parameters.required("topic")?;
    call.require(Read, ResourceType::Topic, name)?;
    let topic = topics::find(call, name)?;
    let indexes = partitions(topic, parameters)?;
    let positions = positions(parameters, indexes.len())?;
    let (filter, limit) = (parameters.filter()?, parameters.limit()?);
    let query = &RecordsQuery {
        topic: name.into(),
        filter,
        limit,
        shown_bytes: if limit == 1 { SINGLE_BYTES } else { limit * LISTED_BYTES },
        scanned_bytes: SCANNED_BYTES / indexes.len(),
        ..RecordsQuery::default()
    };
    // One slow leader must not hold up the records of the others.
    let timing = if indexes.len() == 1 { Timing::WHOLE } else { Timing::MERGED };
    let read = |(partition, position): (i32, Option<Position>)| async move {
        let absent = |why: &str| ApiError::Unavailable(why.into());
        let position = position.ok_or_else(|| absent("it was missing from an earlier page"))?;
        let leader = topic.partition(partition).and_then(|it| it.leader);
        let leader = leader.ok_or_else(|| absent("the partition has no leader"))?;
        let query = RecordsQuery { partition, position, ..query.clone() };
        let answer = call.reports.ask_one(leader, call.asker(), query, timing).await;
        answer.map(|it| it.report).map_err(|error| ApiError::from_report(leader, &error))
    };
    let outcomes = join_all(indexes.clone().zip(positions.iter().copied()).map(read)).await;
    let (mut reports, mut unread) = (BTreeMap::new(), Vec::new());
    for (partition, outcome) in indexes.clone().zip(&outcomes) {
        match outcome {
            Ok(report) => drop(reports.insert(partition, &**report)),
            Err(error) => unread.push((partition, error)),
        }
    }
    if let Some(&(_, error)) = unread.first().filter(|_| reports.is_empty()) {
        return Err(error.clone());
    }

    let is_backward = positions.iter().any(|it| matches!(it, Some(Position::Before(_))));
    let Merged { records, covered } = merge(&reports, limit, is_backward);
    let place = |edge: fn(&Range<i64>) -> i64| {
        let item = |(partition, position): (i32, &Option<Position>)| match (
            covered.get(&partition),
            *position,
        ) {
            (Some(covered), _) => edge(covered).to_string(),
            (None, Some(Position::Offset(it) | Position::Before(it))) if it < i64::MAX => {
                it.to_string()
            }
            _ => String::new(),
        };
        Vec::from_iter(indexes.clone().zip(&positions).map(item)).join(",")
    };
    let record = |(partition, record): (i32, &RecordReport)| {
        let mut row = json!(record);
        row["partition"] = partition.into();
        row
    };
    let log = |(partition, it): (&i32, &&RecordsReport)| json!({ "partition": partition, "start": it.start, "end": it.end });
    let unread = unread.iter().map(|(id, it)| json!({ "partition": id, "reason": it.to_string() }));
    Ok(json!({
        "records": Vec::from_iter(records.into_iter().map(record)),
        "partition_count": topic.partitions.len(),
        "logs": Vec::from_iter(reports.iter().map(log)),
        "before": place(|it| it.start),
        "next": place(|it| it.end),
        "has_older": reports.iter().any(|(id, it)| covered[id].start > it.start),
        "has_newer": reports.iter().any(|(id, it)| covered[id].end < it.end),
        "unread": Vec::from_iter(unread),
    }))
}

fn partitions(topic: &Topic, parameters: &Parameters) -> Result<Range<i32>, ApiError> {
    let count = topic.partitions.len();
    match parameters.number("partition")? {
        Some(index) if topic.partition(index).is_some() => Ok(index..index + 1),
        Some(_) => Err(ApiError::NotFound(format!("the topic has partitions 0 to {}", count - 1))),
        None if count <= MAX_PARTITIONS => Ok(0..count as i32),
        None => Ok(0..1),
    }
}

/// Where to read each of `count` partitions.
fn positions(parameters: &Parameters, count: usize) -> Result<Vec<Option<Position>>, ApiError> {
    let (name, text, position): (_, _, fn(i64) -> Position) =
        match ["offset", "before", "time"].map(|name| parameters.text(name)) {
            [None, None, None] => return Ok(vec![Some(Position::default()); count]),
            [Some(text), None, None] => ("offset", text, Position::Offset),
            [None, Some(text), None] => ("before", text, Position::Before),
            [None, None, Some(text)] => return Ok(vec![Some(Position::Time(time(text)?)); count]),
            _ => return Err(ApiError::Invalid("give only one of offset, before and time".into())),
        };
    let item =
        |text: &str| (!text.is_empty()).then(|| number(name, text).map(position)).transpose();
    match text.split(',').map(item).collect::<Result<Vec<_>, _>>()? {
        items if items.len() == count => Ok(items),
        items if items.len() == 1 => Ok(vec![items[0]; count]),
        _ => {
            Err(ApiError::Invalid(format!("{name} must be one offset, or one for each partition")))
        }
    }
}

/// Reads milliseconds since 1970, or a time in UTC.
fn time(text: &str) -> Result<i64, ApiError> {
    let in_utc = || {
        let since = humantime::parse_rfc3339_weak(text).ok()?.duration_since(std::time::UNIX_EPOCH);
        i64::try_from(since.ok()?.as_millis()).ok()
    };
    number("time", text).ok().or_else(in_utc).ok_or_else(|| {
        let message = "time must be milliseconds since 1970, or as in 2026-03-01T12:00:00Z";
        ApiError::Invalid(message.into())
    })
}

struct Merged<'a> {
    /// Each with its partition, the oldest first.
    records: Vec<(i32, &'a RecordReport)>,
    /// The offsets that the page accounts for, in each partition.
    covered: BTreeMap<i32, Range<i64>>,
}

/// Takes the `limit` oldest records, or newest if `is_backward`. Each partition's stay in the order of
/// their offsets, whatever their times, so that paging skips none and repeats none.
fn merge<'a>(
    reports: &BTreeMap<i32, &'a RecordsReport>,
    limit: usize,
    is_backward: bool,
) -> Merged<'a> {
    let mut left = Vec::from_iter(reports.iter().map(|(&id, it)| (id, &it.records[..])));
    let mut records = Vec::new();
    while records.len() < limit {
        let queues = left.iter_mut().filter(|(_, queue)| !queue.is_empty());
        let taken = if is_backward {
            let latest = queues.max_by_key(|(_, queue)| queue[queue.len() - 1].time);
            latest.and_then(|(id, queue)| Some((*id, queue.split_off_last()?)))
        } else {
            let earliest = queues.min_by_key(|(_, queue)| queue[0].time);
            earliest.and_then(|(id, queue)| Some((*id, queue.split_off_first()?)))
        };
        let Some(taken) = taken else { break };
        records.push(taken);
    }
    if is_backward {
        records.reverse();
    }
    let covered = left.into_iter().map(|(id, queue)| {
        let RecordsReport { from, to, .. } = *reports[&id];
        let offsets = if is_backward {
            queue.last().map_or(from, |it| it.offset + 1)..to
        } else {
            from..queue.first().map_or(to, |it| it.offset)
        };
        (id, offsets)
    });
    Merged { records, covered: covered.collect() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What a leader answers, if its log has records with these times.
    fn report(times: &[i64], at: i64, limit: i64, is_backward: bool) -> RecordsReport {
        let end = times.len() as i64;
        let at = at.min(end);
        let (from, to) =
            if is_backward { (0.max(at - limit), at) } else { (at, end.min(at + limit)) };
        let record =
            |offset| RecordReport { offset, time: times[offset as usize], ..<_>::default() };
        RecordsReport { start: 0, end, from, to, records: (from..to).map(record).collect() }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..<_>::default() })]

        #[test]
        fn paging_shows_each_record_once_whatever_its_time(
            logs in prop::collection::vec(prop::collection::vec(0..9_i64, 0..12), 1..4),
            limit in 1..6_usize,
            is_backward: bool,
        ) {
            let mut places = vec![if is_backward { i64::MAX } else { 0 }; logs.len()];
            let mut seen = Vec::new();
            loop {
                let read = logs.iter().zip(&places);
                let read = read.map(|(times, &at)| report(times, at, limit as i64, is_backward));
                let reports = Vec::from_iter(read);
                let page = merge(&(0..).zip(&reports).collect(), limit, is_backward);
                if page.records.is_empty() {
                    break;
                }
                seen.extend(page.records.iter().map(|(id, it)| (*id, it.offset)));
                let edges = page.covered.values();
                places = edges.map(|it| if is_backward { it.start } else { it.end }).collect();
            }
            seen.sort_unstable();
            let all = (0..).zip(&logs).flat_map(|(id, it)| (0..it.len() as i64).map(move |at| (id, at)));
            prop_assert_eq!(seen, Vec::from_iter(all));
        }
    }
}
