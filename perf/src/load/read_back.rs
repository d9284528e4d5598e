//! Reads a topic back, and compares it with what was acknowledged.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use skidway_records::Offset;
use skidway_test_kit::client::{Admin, Endpoint, Topic, check, retry};
use skidway_test_kit::system::interrupt;

use super::audit::Audit;

/// A new leader may need this long before it shows all that was acknowledged.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const PARTITIONS_PER_FETCH: usize = 64;

pub(super) fn verify(admin: &Admin, topic: &Topic, audits: BTreeMap<i32, Audit<'_>>) -> Result<()> {
    let mut reader = Reader { admin, topic, audits };
    let mut last_progress = Instant::now();
    while let Some((partition, first)) = reader.audits.first_key_value() {
        ensure!(
            last_progress.elapsed() < STALL_TIMEOUT,
            "partition {partition} gives nothing from offset {} on, but was acknowledged up to {}",
            first.position(),
            first.end()
        );
        let unread = || reader.audits.keys().copied();
        let leaders = retry(|| admin.routes(topic)?.by_leader(unread()))?;
        for (leader, partitions) in leaders {
            for partitions in partitions.chunks(PARTITIONS_PER_FETCH) {
                if reader.read(&leader, partitions)? {
                    last_progress = Instant::now();
                }
            }
        }
        interrupt::sleep(Duration::from_millis(20))?;
    }
    Ok(())
}

struct Reader<'a> {
    admin: &'a Admin,
    topic: &'a Topic,
    /// The partitions that have not been read to their end.
    audits: BTreeMap<i32, Audit<'a>>,
}

impl Reader<'_> {
    /// Fetches for as long as that makes progress, and says whether it made any.
    fn read(&mut self, leader: &Endpoint, partitions: &[i32]) -> Result<bool> {
        let mut connection = self.admin.connect(leader)?;
        let mut has_advanced = false;
        while let Some(request) = self.request(partitions) {
            interrupt::check()?;
            let response = connection.call(12, &request)?;
            check(response.error_code)?;
            let mut advances = false;
            for data in response.responses.into_iter().flat_map(|t| t.partitions) {
                let partition = data.partition_index;
                advances |= self.take(data).with_context(|| format!("partition {partition}"))?;
            }
            if !advances {
                break;
            }
            has_advanced = true;
        }
        Ok(has_advanced)
    }

    fn request(&self, partitions: &[i32]) -> Option<FetchRequest> {
        let unread = partitions.iter().filter_map(|index| self.audits.get_key_value(index));
        let starts = unread.map(|(&partition, audit)| (partition, audit.position().0));
        let request = self.topic.fetch_request(starts).with_max_bytes(8 << 20);
        (!request.topics.is_empty()).then_some(request)
    }

    fn take(&mut self, data: PartitionData) -> Result<bool> {
        let partition = data.partition_index;
        let audit = self.audits.get_mut(&partition).context("not asked for")?;
        let before = audit.position();
        let is_trimmed = self.topic.settings.iter().any(|(key, _)| key == "retention.bytes");
        match ResponseError::try_from_code(data.error_code) {
            None => {}
            Some(ResponseError::OffsetOutOfRange) if is_trimmed => {
                audit.skip_to(retry(|| self.admin.start_offsets(self.topic))?[&partition]);
                return Ok(audit.position() > before);
            }
            Some(error) if error.is_retriable() => return Ok(false),
            Some(error) => bail!("at offset {before}: {error}"),
        }
        audit.check_all(data.records.unwrap_or_default(), drop)?;
        if audit.position() < audit.end().max(Offset(data.high_watermark)) {
            return Ok(audit.position() > before);
        }
        audit.finish()?;
        self.audits.remove(&partition);
        Ok(true)
    }
}
