//! Dynamic configs of topics and brokers.

use skidway_metadata::{
    ConfigResource, Configs, FormatVersion, Image, MIN_ISR, MetadataRecord, size_of_configs,
};
use skidway_protocol::ResponseError::{
    BrokerIdNotRegistered, InvalidConfig, InvalidRequest, PolicyViolation, UnknownTopicId,
};
use skidway_settings::{BalancerScope, CordonedDirs, check_broker_config, check_topic_config};

use super::quotas::check_connection_rate;
use super::{AdminContext, AdminResult, Because};
use crate::rules::{Defaults, reconcile, reconcile_all};

/// What the oldest versions of DescribeConfigs can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// A snapshot of the metadata has to fit in one frame between nodes.
const MAX_TOPIC_CONFIG_BYTES: usize = 32 << 20;

/// Makes `wanted` the whole of a resource's dynamic configs.
pub fn set_configs(
    cx: &mut AdminContext,
    resource: ConfigResource,
    wanted: &Configs,
) -> AdminResult {
    let image = cx.draft.image();
    match resource {
        ConfigResource::Topic(id) if image.topic(id).is_none() => {
            return Err(UnknownTopicId.because(format!("There is no topic with id {id}.")));
        }
        // Its cordon is all that it has, and deleting that lets it register again.
        ConfigResource::Broker(id)
            if image.is_decommissioned(id)
                && (wanted.is_empty() || wanted == image.configs(resource)) => {}
        ConfigResource::Broker(id) if image.broker(id).is_none() => {
            return Err(BrokerIdNotRegistered.because(format!("No node with id {id} found.")));
        }
        _ => {}
    }
    let records = changes(image, resource, wanted)?;
    let before = image.clone();
    records.into_iter().for_each(|record| cx.draft.push(record));
    let scope = |image: &Image| image.configs(resource).get(BalancerScope::NAME).cloned();
    if scope(&before) != scope(cx.draft.image()) {
        cx.controller.balancer.replan();
    }
    // Lifting a cordon says that the broker stays.
    if let ConfigResource::Broker(id) = resource
        && before.is_drained(id)
        && before.is_cordoned(id)
        && !cx.draft.image().is_cordoned(id)
    {
        cx.draft.push(MetadataRecord::DrainedSet { id, is_drained: false });
    }
    if let ConfigResource::Topic(id) = resource {
        let defaults = Defaults::new(&cx.controller.settings, cx.draft.image());
        reconcile(cx.draft, &defaults, id, |_, _| {});
    } else {
        reconcile_all(cx.draft, &cx.controller.settings);
    }
    Ok(())
}

/// The records that lead to `wanted`. Only what changes is checked, so that a value from
/// another release doesn't stand in the way of changing the rest.
pub(super) fn changes(
    image: &Image,
    resource: ConfigResource,
    wanted: &Configs,
) -> AdminResult<Vec<MetadataRecord>> {
    let old = image.configs(resource);
    let growth = size_of_configs(wanted).saturating_sub(size_of_configs(old));
    let is_topic = matches!(resource, ConfigResource::Topic(_));
    if is_topic && growth > 0 && image.topic_config_bytes() + growth > MAX_TOPIC_CONFIG_BYTES {
        return Err(PolicyViolation.because(format!(
            "The configs of all topics together may not exceed {MAX_TOPIC_CONFIG_BYTES} bytes."
        )));
    }
    let record = |name: &String, value: Option<&String>| MetadataRecord::ConfigSet {
        resource,
        name: name.clone(),
        value: value.cloned(),
    };
    let removed = old.keys().filter(|name| !wanted.contains_key(*name));
    let mut records: Vec<_> = removed.map(|name| record(name, None)).collect();
    for (name, value) in wanted {
        if old.get(name) != Some(value) {
            check(resource, name, value)?;
            if name == CordonedDirs::NAME {
                check_cordon(image, resource, &CordonedDirs::parse(value))?;
            } else if name.starts_with("balancer.") {
                check_balancer_config(image, resource, name)?;
            }
            check_connection_rate(image, name, value)?;
            records.push(record(name, Some(value)));
        }
    }
    Ok(records)
}

fn check(resource: ConfigResource, name: &str, value: &str) -> AdminResult {
    if value.len() > MAX_VALUE_BYTES {
        return Err(InvalidConfig.because(format!(
            "The configuration value cannot be added because it exceeds the maximum value size \
             of {MAX_VALUE_BYTES} bytes."
        )));
    }
    let (checked, kind) = match resource {
        ConfigResource::Topic(_) => (check_topic_config(name, value), InvalidConfig),
        // A partition has one minimum, whichever broker leads it.
        ConfigResource::Broker(_) if name == MIN_ISR => {
            let message =
                "Broker-level min.insync.replicas cannot be altered while ELR is enabled.";
            return Err(InvalidConfig.because(message));
        }
        _ => (check_broker_config(name, value), InvalidRequest),
    };
    checked.map_err(|error| kind.because(error.to_string()))
}

fn check_cordon(image: &Image, resource: ConfigResource, dirs: &CordonedDirs) -> AdminResult {
    let name = CordonedDirs::NAME;
    if dirs.is_empty() {
        return Ok(());
    }
    let ConfigResource::Broker(id) = resource else {
        let message = format!("{name} cannot be set for all brokers at once: name one broker.");
        return Err(InvalidRequest.because(message));
    };
    require_version_2(image, name)?;
    let known = image.broker(id).map(|it| &it.profile.log_dirs).filter(|it| !it.is_empty());
    known.and_then(|known| dirs.first_unknown(known)).map_or(Ok(()), |unknown| {
        Err(InvalidRequest.because(format!(
            "Invalid entry in {name}: {unknown:?} is not one of the log.dirs of broker {id}."
        )))
    })
}

fn check_balancer_config(image: &Image, resource: ConfigResource, name: &str) -> AdminResult {
    if matches!(resource, ConfigResource::Broker(_)) {
        let message = format!("{name} is for the whole cluster: set it for all brokers.");
        return Err(InvalidRequest.because(message));
    }
    require_version_2(image, name)
}

/// For a config that a controller of the first release would not honour.
fn require_version_2(image: &Image, name: &str) -> AdminResult {
    if image.format() < FormatVersion::V2 {
        let message = format!("{name} needs cluster version 2: finish the upgrade first.");
        return Err(InvalidConfig.because(message));
    }
    Ok(())
}
