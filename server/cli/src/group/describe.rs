//! `skidway group describe`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use skidway_client::admin::Member;
use skidway_client::{Admin, ErrorKind, TopicPartition};
use skidway_report::groups::{GroupQuery, GroupReport, RecordAgesQuery};

use super::{Ends, GroupProgress, ends, find};
use crate::failure::Result;
use crate::output::{Output, print_notice};
use crate::phrases::count;
use crate::reports::Reports;
use crate::table::{Cell, Table, row};
use crate::values::show_time;

/// How far behind a group is in some partitions. Each is None if nothing is known of it.
#[derive(Clone, Copy, Default)]
struct Behind {
    offsets: Option<i64>,
    millis: Option<u64>,
}

struct Description {
    progress: GroupProgress,
    ends: Ends,
    /// The age of the first unread record, in milliseconds.
    ages: BTreeMap<TopicPartition, u64>,
    /// Kafka has none.
    report: Option<GroupReport>,
    now: i64,
}

pub(super) async fn describe(admin: &Admin, out: &mut Output, id: &str) -> Result {
    let progress = GroupProgress::of(admin, find(admin, id).await?).await?;
    let ends = ends(admin, std::slice::from_ref(&progress)).await?;
    let report = match admin.report(progress.group.coordinator, &GroupQuery { id: id.into() }).await
    {
        Err(error) if error.kind() != ErrorKind::Unsupported => {
            print_notice(format_args!("The last rebalance is not known: {error}"));
            None
        }
        report => report.ok(),
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let mut group = Description { progress, ends, ages: BTreeMap::new(), report, now };
    group.find_ages(admin).await;
    if out.is_json {
        return out.json(&group.json());
    }
    let mut members = Vec::from_iter(group.members());
    members.sort_by_key(|(_, behind)| Reverse(behind.offsets));
    out.table(&group.facts(&members))?;
    out.section(&member_table(&members))?;
    out.section(&group.partition_table(&members))
}

impl Description {
    /// Takes the ages that the coordinator has reported, and fetches records for the others.
    async fn find_ages(&mut self, admin: &Admin) {
        let reported = self.report.iter().flat_map(|it| &it.partitions);
        let reported =
            BTreeMap::from_iter(reported.filter_map(|it| {
                Some((TopicPartition::new(&*it.topic, it.partition), it.behind_ms?))
            }));
        let mut lagging = Vec::new();
        for (id, commit) in &self.progress.commits {
            match self.progress.lag_in(id, &self.ends) {
                Some(0) => self.ages.extend([(id.clone(), 0)]),
                Some(lag) => lagging.push((lag, id.clone(), commit.offset)),
                None => {}
            }
        }
        lagging.sort_by_key(|&(lag, ..)| Reverse(lag));
        let mut unknown = Vec::new();
        for (rank, (_, id, offset)) in lagging.into_iter().enumerate() {
            match reported.get(&id) {
                Some(&age) => self.ages.extend([(id, age)]),
                None if rank < RecordAgesQuery::LIMIT => unknown.push((id, offset)),
                None => {}
            }
        }
        let mut failure = None;
        for (id, time) in admin.record_times(unknown).await {
            match time {
                Ok(None) => self.ages.extend([(id, 0)]),
                Ok(Some(..0)) => {}
                Ok(Some(time)) => self.ages.extend([(id, (self.now - time).max(0) as u64)]),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            print_notice(format_args!("The age of some unread records is not known: {error}"));
        }
    }

    fn behind<'a>(&self, partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Behind {
        let (mut sum, mut has_unknown_age) = (Behind::default(), false);
        for id in partitions {
            if let Some(lag) = self.progress.lag_in(id, &self.ends) {
                let age = self.ages.get(id).copied();
                sum.offsets = Some(lag.saturating_add(sum.offsets.unwrap_or(0)));
                sum.millis = sum.millis.max(age);
                has_unknown_age |= age.is_none();
            }
        }
        // The partitions that are caught up must not speak for those whose age is not known.
        Behind { millis: sum.millis.filter(|&millis| millis > 0 || !has_unknown_age), ..sum }
    }

    /// Not known while the group's lag is not.
    fn overall_millis(&self) -> Option<u64> {
        self.progress.lag(&self.ends).and(self.behind(self.progress.commits.keys()).millis)
    }

    fn members(&self) -> impl Iterator<Item = (&Member, Behind)> {
        self.progress.group.members.iter().map(|it| (it, self.behind(&it.partitions)))
    }

    fn json(&self) -> Value {
        let Self { progress, ends, report, .. } = self;
        let members = self.members().map(|(it, behind)| {
            json!({
                "id": it.id, "instance_id": it.instance_id, "client_id": it.client_id, "host": it.host,
                "partitions": it.partitions.len(), "lag": behind.offsets, "behind_ms": behind.millis,
            })
        });
        let partitions = progress.partitions().into_iter().map(|(it, member)| {
            json!({
                "topic": it.topic(), "partition": it.partition(), "committed": progress.committed(it),
                "end_offset": ends.get(it), "lag": progress.lag_in(it, ends),
                "behind_ms": self.ages.get(it), "member": member.map(|member| &member.id),
            })
        });
        let (group, report) = (&progress.group, report.as_ref());
        let last = report.and_then(|it| it.last_rebalance.as_ref());
        json!({
            "group": group.id, "state": group.state, "protocol": group.protocol,
            "assignor": group.assignor, "coordinator": group.coordinator, "lag": progress.lag(ends),
            "behind_ms": self.overall_millis(), "rebalances": report.map(|it| it.summary.rebalances),
            "last_rebalance": last.map(|it| json!({ "timestamp": it.time, "cause": it.cause })),
            "members": Vec::from_iter(members), "partitions": Vec::from_iter(partitions),
        })
    }

    fn facts(&self, members: &[(&Member, Behind)]) -> Table {
        let group = &self.progress.group;
        let assignor = group.assignor.iter().map(|name| format!(", assigned by {name}"));
        let mut facts = vec![
            ("Group", (&group.id).into()),
            ("State", (&group.state).into()),
            ("Protocol", (group.protocol.clone() + &String::from_iter(assignor)).into()),
            ("Coordinator", format!("broker {}", group.coordinator).into()),
            ("Lag", self.progress.lag(&self.ends).into()),
            ("Behind", self.overall_millis().map(show_age).into()),
        ];
        if let Some(percent) = share_of_outlier(members) {
            let Member { client_id, host, .. } = members[0].0;
            let text =
                format!("member 1, client {client_id:?} on {host}, has {percent}% of the lag");
            facts.push(("Most lag", Cell::from(text).red_if(true)));
        }
        if let Some(report) = &self.report {
            let since = format!("since broker {} became the coordinator", group.coordinator);
            if let Some(last) = &report.last_rebalance {
                let ago = show_age((self.now - last.time).max(0) as u64);
                let (time, total) =
                    (show_time(last.time), count(report.summary.rebalances, "time"));
                facts.push(("Rebalanced", format!("{ago} ago, at {time}; {total} {since}").into()));
                facts.push(("Cause", (&last.cause).into()));
            } else {
                facts.push(("Rebalanced", format!("not {since}").into()));
            }
        }
        Table::of_facts(facts)
    }

    /// Members' ids are long, so it refers to `members` by their row numbers.
    fn partition_table(&self, members: &[(&Member, Behind)]) -> Table {
        let numbers = BTreeMap::from_iter(members.iter().map(|(it, _)| &it.id).zip(1usize..));
        let headings = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER", "BEHIND"];
        let mut table = Table::new(&headings);
        for (it, member) in self.progress.partitions() {
            let (committed, end) = (self.progress.committed(it), self.ends.get(it).copied());
            let (lag, member) =
                (self.progress.lag_in(it, &self.ends), member.map(|it| numbers[&it.id]));
            let age = self.ages.get(it).copied().map(show_age);
            row!(table, it.topic(), it.partition(), committed, end, lag, member, age);
        }
        table
    }
}

/// The first member's percentage of the members' lag, if it has more than twice that of the next.
fn share_of_outlier(members: &[(&Member, Behind)]) -> Option<i128> {
    let lags = Vec::from_iter(members.iter().map(|(_, it)| i128::from(it.offsets.unwrap_or(0))));
    let (first, second) = (*lags.first()?, *lags.get(1)?);
    (first > 2 * second).then(|| 100 * first / lags.iter().sum::<i128>())
}

fn member_table(members: &[(&Member, Behind)]) -> Table {
    let mut table = Table::new(&["MEMBER", "CLIENT", "HOST", "PARTITIONS", "LAG", "BEHIND", "ID"]);
    let has_outlier = share_of_outlier(members).is_some();
    for (number, (it, behind)) in (1usize..).zip(members) {
        let lag = Cell::from(behind.offsets).red_if(has_outlier && number == 1);
        let (age, id) = (behind.millis.map(show_age), it.instance_id.as_ref().unwrap_or(&it.id));
        row!(table, number, &it.client_id, &it.host, it.partitions.len(), lag, age, id);
    }
    table
}

/// In its two largest units, and without a space, so that it is one column.
fn show_age(millis: u64) -> String {
    let seconds = millis / 1000;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        0 if millis > 0 => format!("{millis}ms"),
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{}s", seconds % 60),
        3600..86_400 => format!("{hours}h{}m", minutes % 60),
        _ => format!("{}d{}h", hours / 24, hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_its_two_largest_units() {
        let ages = [0, 850, 59_999, 312_000, 12_000_000, 187_200_000].map(show_age);
        assert_eq!(ages, ["0s", "850ms", "59s", "5m12s", "3h20m", "2d4h"]);
    }
}
