//! The node's counters in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use skidway_broker::{Metric, MetricKind};

pub(crate) fn encode(mut metrics: Vec<Metric>) -> String {
    metrics.sort_by_key(|metric| (metric.name, metric.shard));
    let mut registry = Registry::with_prefix("skidway");
    registry.register_collector(Box::new(Scrape(metrics)));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("a string takes any text");
    page
}

/// The values at one moment, sorted by name. Shards count by themselves, so that no lock of the
/// registry's is ever taken on the data path.
#[derive(Debug)]
struct Scrape(Vec<Metric>);

impl Collector for Scrape {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        for family in self.0.chunk_by(|one, next| one.name == next.name) {
            let kind = match family[0].kind {
                MetricKind::Counter => MetricType::Counter,
                MetricKind::Gauge => MetricType::Gauge,
            };
            let mut samples = page.encode_descriptor(family[0].name, family[0].help, None, kind)?;
            match family {
                [whole_node] if whole_node.shard.is_none() => sample(whole_node, samples)?,
                shards => {
                    for metric in shards {
                        let labels = [("shard", metric.shard)];
                        sample(metric, samples.encode_family(&labels)?)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn sample(metric: &Metric, encoder: MetricEncoder<'_>) -> fmt::Result {
    match metric.kind {
        MetricKind::Counter => ConstCounter::new(metric.value).encode(encoder),
        MetricKind::Gauge => ConstGauge::new(metric.value).encode(encoder),
    }
}
