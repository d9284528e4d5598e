//! How a broker is set up.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks for the configs that a broker has in force. It takes `DescribeConfigs` on the topic, or else
/// on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigsQuery {
    /// The topic whose configs are wanted. Without one, the broker gives its own.
    pub topic: Option<String>,
}

impl Query for ConfigsQuery {
    const NAME: &str = "configs";
    type Report = Vec<ConfigReport>;
}

/// One config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigReport {
    /// Its name.
    pub name: String,
    /// Its value, unless it has none or is sensitive.
    pub value: Option<String>,
    /// Whether its value is a secret.
    pub is_sensitive: bool,
    /// Where it is set: `topic`, `broker`, `cluster`, `startup` or `default`.
    pub source: String,
    /// What it does.
    pub doc: String,
}

/// Asks whom a broker lets in. It takes `DescribeConfigs` on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccessQuery {}

impl Query for AccessQuery {
    const NAME: &str = "access";
    type Report = AccessReport;
}

/// Whom a broker lets in. It has no defaults, since a missing field must not open anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessReport {
    /// Whether it enforces ACLs.
    pub authorizes: bool,
    /// Its `super.users`.
    pub super_users: Vec<String>,
    /// Its `allow.everyone.if.no.acl.found`.
    pub allow_without_acls: bool,
    /// Its ports for clients.
    pub listeners: Vec<ListenerAccess>,
}

/// What one listener asks of a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenerAccess {
    /// The address that it binds, as `host:port`.
    pub address: String,
    /// Its SASL mechanisms. With none, it asks for no password.
    pub mechanisms: Vec<String>,
    /// Whether it takes a client's certificate.
    pub takes_certificate: bool,
    /// Whether it refuses a client that has none.
    pub needs_certificate: bool,
}
