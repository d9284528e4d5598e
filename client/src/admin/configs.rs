//! The settings of topics and brokers.

use std::fmt;
use std::ops::RangeInclusive;

use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use skidway_protocol::{ApiRequest, StrBytes};

use super::{Admin, check, only};
use crate::Result;
use crate::network::Route;
use crate::types::text;

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// A topic, by name.
    Topic(String),
    /// One broker.
    Broker(i32),
    /// The defaults for every broker that has no value of its own.
    AllBrokers,
    /// One broker's loggers. Their values are levels, such as `DEBUG`, and last until it restarts.
    BrokerLoggers(i32),
}

impl Resource {
    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(id) => (4, id.to_string().into()),
            Self::AllBrokers => (4, StrBytes::default()),
            Self::BrokerLoggers(id) => (8, id.to_string().into()),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::AllBrokers => f.write_str("all brokers"),
            Self::BrokerLoggers(id) => write!(f, "the loggers of broker {id}"),
        }
    }
}

/// A setting and its current value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Its name, such as `retention.ms`.
    pub name: String,
    /// `None` if it has none, or is a secret.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether it can't be changed through [`Admin::alter_configs`].
    pub is_read_only: bool,
}

/// Where the value of a setting comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set on [`Resource::Topic`].
    Topic,
    /// It was set on [`Resource::Broker`].
    Broker,
    /// It was set on [`Resource::AllBrokers`].
    AllBrokers,
    /// It is a level of [`Resource::BrokerLoggers`].
    BrokerLoggers,
    /// The broker was started with it.
    StartUp,
    /// It has not been set.
    Default,
    /// A source that this client doesn't know.
    Unknown,
}

impl Config {
    fn read(config: &DescribeConfigsResourceResult) -> Self {
        Self {
            name: config.name.to_string(),
            value: config.value.as_deref().map(String::from),
            source: match config.config_source {
                1 => ConfigSource::Topic,
                2 => ConfigSource::Broker,
                3 => ConfigSource::AllBrokers,
                4 => ConfigSource::StartUp,
                5 => ConfigSource::Default,
                6 => ConfigSource::BrokerLoggers,
                _ => ConfigSource::Unknown,
            },
            is_read_only: config.read_only,
        }
    }
}

/// A change to one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigChange {
    name: String,
    operation: i8,
    value: Option<String>,
}

impl ConfigChange {
    /// Sets a value.
    pub fn set(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self::new(name, 0, Some(value.into()))
    }

    /// Resets the setting to its default.
    pub fn unset(name: impl Into<String>) -> Self {
        Self::new(name, 1, None)
    }

    /// Adds the comma-separated `items` to a list.
    pub fn append(name: impl Into<String>, items: impl Into<String>) -> Self {
        Self::new(name, 2, Some(items.into()))
    }

    /// Removes the comma-separated `items` from a list.
    pub fn subtract(name: impl Into<String>, items: impl Into<String>) -> Self {
        Self::new(name, 3, Some(items.into()))
    }

    fn new(name: impl Into<String>, operation: i8, value: Option<String>) -> Self {
        Self { name: name.into(), operation, value }
    }

    fn to_wire(&self) -> AlterableConfig {
        AlterableConfig::default()
            .with_name(text(&self.name))
            .with_config_operation(self.operation)
            .with_value(self.value.as_deref().map(text))
    }
}

impl Admin {
    /// The settings of `resource`, in order of name.
    pub async fn configs(&self, resource: &Resource) -> Result<Vec<Config>> {
        let attempt = || async {
            let (kind, name) = resource.to_wire();
            let asked = DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_configuration_keys(None);
            let request = DescribeConfigsRequest::default().with_resources(vec![asked]);
            let result = only(self.call_about(resource, 1..=4, request).await?.results)?;
            check(result.error_code, &result.error_message).map(|()| result.configs)
        };
        let described = self.with_retries(attempt).await;
        let described = described.map_err(|error| error.context(resource))?;
        let mut configs = Vec::from_iter(described.iter().map(Config::read));
        configs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(configs)
    }

    /// Makes all of `changes` or none, and leaves other settings alone. Skidway also takes
    /// changes for a broker that is down.
    pub async fn alter_configs(
        &self,
        resource: &Resource,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Result<()> {
        let (kind, name) = resource.to_wire();
        let altered = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(changes.into_iter().map(|it| it.to_wire()).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![altered]);
        let attempt = || async {
            let response = if self.is_down(resource).await? {
                self.client.call_any(0..=1, |_| request.clone()).await?
            } else {
                let called = self.call_about(resource, 0..=1, request.clone()).await;
                called.inspect_err(|_| self.client.refresh())?
            };
            let result = only(response.responses)?;
            check(result.error_code, &result.error_message)
        };
        self.with_retries(attempt).await.map_err(|error| error.context(resource))
    }

    /// Whether `resource` is a broker that clients do not see.
    async fn is_down(&self, resource: &Resource) -> Result<bool> {
        let Resource::Broker(id) = resource else {
            return Ok(false);
        };
        let is_listed = self.client.metadata().brokers.contains_key(id);
        Ok(!is_listed && !self.client.refreshed().await?.brokers.contains_key(id))
    }

    /// Only a broker itself knows, and can check, its own settings.
    async fn call_about<R: ApiRequest + Send>(
        &self,
        resource: &Resource,
        versions: RangeInclusive<i16>,
        request: R,
    ) -> Result<R::Response> {
        match *resource {
            Resource::Broker(id) | Resource::BrokerLoggers(id) => {
                self.client.call(Route::general(id), versions, |_| request).await
            }
            _ => self.client.call_any(versions, |_| request).await,
        }
    }
}
