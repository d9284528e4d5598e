//! How a broker is set up.

use std::rc::Rc;

use skidway_controller::admin::automatic_replicas;
use skidway_protocol::ResponseError::UnknownTopicOrPartition;
use skidway_report::ReportError;
use skidway_report::configs::{
    AccessQuery, AccessReport, ConfigReport, ConfigsQuery, ListenerAccess,
};
use skidway_security::acl::Operation::DescribeConfigs;
use skidway_settings::{ClientAuth, ConfigType, Described, Listener, Settings, Source};

use super::{Answer, require};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

impl Answer for ConfigsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<Vec<ConfigReport>, ReportError> {
        let resource = self.topic.as_deref().map_or(Resource::Cluster, Resource::Topic);
        require(access, DescribeConfigs, resource)?;
        let image = shard.env.image();
        let settings = image.settings(&shard.env.settings);
        let described = match self.topic {
            None => settings.describe_broker(automatic_replicas(&image)),
            Some(name) => {
                let unknown =
                    || ReportError::new(UnknownTopicOrPartition, "there is no such topic");
                let topic = image.topic_named(&name).ok_or_else(unknown)?;
                let replicas = topic.partitions.first().map_or(1, |it| it.target().len());
                settings.describe_topic(&*topic.configs, replicas)
            }
        };
        Ok(described.into_iter().map(config_report).collect())
    }
}

fn config_report(config: Described) -> ConfigReport {
    let source = match config.source {
        Source::Topic => "topic",
        Source::DynamicBroker => "broker",
        Source::DynamicCluster => "cluster",
        Source::Static => "startup",
        Source::Default => "default",
    };
    ConfigReport {
        name: config.name.into(),
        value: config.value,
        is_sensitive: config.kind == ConfigType::Password,
        source: source.into(),
        doc: config.doc.into(),
    }
}

impl Answer for AccessQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<AccessReport, ReportError> {
        require(access, DescribeConfigs, Resource::Cluster)?;
        Ok(access_report(&shard.env.settings))
    }
}

/// Whom a broker with these settings lets in.
pub fn access_report(settings: &Settings) -> AccessReport {
    let describe = |listener: Listener| {
        let client_auth = listener.tls.map_or(ClientAuth::None, |it| it.client_auth);
        let mechanisms = listener.sasl.into_iter().flat_map(|it| it.mechanisms);
        ListenerAccess {
            address: listener.address.to_string(),
            mechanisms: mechanisms.map(|it| it.name().into()).collect(),
            takes_certificate: client_auth != ClientAuth::None,
            needs_certificate: client_auth == ClientAuth::Required,
        }
    };
    AccessReport {
        authorizes: settings.authorizes,
        super_users: settings.super_users.clone(),
        allow_without_acls: settings.allow_without_acls,
        listeners: settings.listeners().into_iter().map(describe).collect(),
    }
}
