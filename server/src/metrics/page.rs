//! The values of one scrape, and their text in the OpenMetrics format.
//!
//! Shards count by themselves, so that no lock of a registry's is ever taken on the data path.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use skidway_host::Histogram;

use crate::monitor::display_name;

#[derive(Debug, Default)]
pub(super) struct MetricsPage(BTreeMap<String, MetricFamily>);

#[derive(Debug)]
pub(super) struct MetricFamily {
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
pub(super) enum Value {
    Whole(u64),
    Signed(i64),
    Seconds(Duration),
    Times(Box<Histogram>),
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Whole(number)
    }
}

impl From<Duration> for Value {
    fn from(time: Duration) -> Self {
        Self::Seconds(time)
    }
}

impl From<Histogram> for Value {
    fn from(times: Histogram) -> Self {
        Self::Times(Box::new(times))
    }
}

impl MetricsPage {
    pub(super) fn counter(&mut self, name: &str, help: &'static str) -> &mut MetricFamily {
        self.family(name, help, MetricType::Counter)
    }

    pub(super) fn gauge(&mut self, name: &str, help: &'static str) -> &mut MetricFamily {
        self.family(name, help, MetricType::Gauge)
    }

    pub(super) fn histogram(&mut self, name: &str, help: &'static str) -> &mut MetricFamily {
        self.family(name, help, MetricType::Histogram)
    }

    /// Names get our prefix, except the standard `process_` ones.
    fn family(&mut self, name: &str, help: &'static str, kind: MetricType) -> &mut MetricFamily {
        let prefix = if name.starts_with("process_") { "" } else { "skidway_" };
        let empty = MetricFamily { help, kind, samples: Vec::new() };
        self.0.entry(format!("{prefix}{name}")).or_insert(empty)
    }

    pub(super) fn into_text(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

impl MetricFamily {
    pub(super) fn set(&mut self, value: impl Into<Value>) {
        self.add(&[], value);
    }

    pub(super) fn add(&mut self, labels: &[(&'static str, &str)], value: impl Into<Value>) {
        // The encoder writes a label's value as it is.
        let escaped = |text| display_name(text).replace('\\', r"\\").replace('"', r#"\""#);
        let labels = labels.iter().map(|&(name, text)| (name, escaped(text)));
        self.samples.push((labels.collect(), value.into()));
    }
}

impl Collector for MetricsPage {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut samples = page.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.samples {
                if labels.is_empty() {
                    value.encode(family.kind, &mut samples)?
                } else {
                    value.encode(family.kind, &mut samples.encode_family(labels)?)?
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, kind: MetricType, out: &mut MetricEncoder<'_>) -> fmt::Result {
        match (self, kind) {
            (Self::Whole(number), MetricType::Counter) => {
                out.encode_counter::<NoLabelSet, _, u64>(number, None)
            }
            (Self::Seconds(time), MetricType::Counter) => {
                out.encode_counter::<NoLabelSet, _, u64>(&time.as_secs_f64(), None)
            }
            // The encoder mangles a larger gauge, which a client's offsets can add up to.
            (Self::Whole(number), _) => {
                out.encode_gauge(&i64::try_from(*number).unwrap_or(i64::MAX))
            }
            (Self::Signed(number), _) => out.encode_gauge(number),
            (Self::Seconds(time), _) => out.encode_gauge(&time.as_secs_f64()),
            (Self::Times(times), _) => {
                let seconds =
                    |bound: Option<Duration>| bound.map_or(f64::MAX, |it| it.as_secs_f64());
                let buckets: Vec<_> =
                    times.buckets().map(|(bound, n)| (seconds(bound), n)).collect();
                let sum = times.sum().as_secs_f64();
                out.encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)
            }
        }
    }
}
