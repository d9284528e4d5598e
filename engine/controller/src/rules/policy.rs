//! The settings that the controller goes by.

use std::time::Duration;

use skidway_metadata::{ConfigResource, Configs, Image, MIN_ISR, Topic};
use skidway_settings::{Settings, TopicConfig};

const WRITE_CACHING: &str = "write.caching";
const RELEVANT: [&str; 4] = [MIN_ISR, WRITE_CACHING, "unclean.leader.election.enable", "flush.ms"];

/// What holds for a topic that has no configs of its own. Make it once for many topics.
pub(crate) struct Defaults {
    settings: Settings,
    rules: TopicRules,
}

/// The configs of one topic that bear on its leaders and ISRs.
#[derive(Clone, Copy)]
pub(crate) struct TopicRules {
    stated_min_isr: Option<u16>,
    /// Some broker would acknowledge its records unflushed.
    pub(crate) write_caching: bool,
    pub(crate) unclean_election: bool,
    pub(crate) flush_interval: Duration,
}

impl Defaults {
    pub(crate) fn new(initial: &Settings, image: &Image) -> Self {
        let dynamic = image.configs(ConfigResource::AllBrokers);
        let settings = initial.with_dynamic(dynamic, &Configs::new());
        let stated = dynamic.contains_key(MIN_ISR) || settings.is_set(MIN_ISR);
        let mut rules = TopicRules::new(&settings.topic::<&str, &str>([]), stated);
        // Where brokers were started with different values, the more cautious one counts.
        for broker in image.brokers() {
            if !dynamic.contains_key(MIN_ISR) {
                rules.stated_min_isr = rules.stated_min_isr.max(broker.profile.min_isr);
            }
            let own = image.configs(ConfigResource::Broker(broker.id));
            rules.write_caching |= broker.profile.write_caching;
            if !own.is_empty() {
                let theirs = initial.with_dynamic(dynamic, own);
                rules.write_caching |= theirs.topic::<&str, &str>([]).write_caching;
            }
        }
        Self { settings, rules }
    }

    pub(crate) fn for_topic(&self, topic: &Topic) -> TopicRules {
        self.for_configs(&topic.configs)
    }

    pub(crate) fn for_configs(&self, configs: &Configs) -> TopicRules {
        let has = |name: &str| configs.contains_key(name);
        if !RELEVANT.into_iter().any(has) {
            return self.rules;
        }
        let mut rules = TopicRules::new(&self.settings.topic(configs), has(MIN_ISR));
        rules.stated_min_isr = rules.stated_min_isr.or(self.rules.stated_min_isr);
        if !has(WRITE_CACHING) {
            rules.write_caching = self.rules.write_caching;
        }
        rules
    }
}

impl TopicRules {
    fn new(config: &TopicConfig, states_min_isr: bool) -> Self {
        let min_isr = config.min_insync_replicas(u16::MAX.into()) as u16;
        Self {
            stated_min_isr: states_min_isr.then_some(min_isr),
            write_caching: config.write_caching,
            unclean_election: config.unclean_leader_election,
            flush_interval: config.flush_interval,
        }
    }

    pub(crate) fn min_isr(self, replicas: usize) -> u16 {
        let replicas = u16::try_from(replicas).unwrap_or(u16::MAX).max(1);
        let default = if replicas >= 3 { 2 } else { 1 };
        self.stated_min_isr.unwrap_or(default).min(replicas)
    }
}
