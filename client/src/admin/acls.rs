//! Access control lists.

use std::fmt;

use skidway_protocol::messages::create_acls_request::AclCreation;
use skidway_protocol::messages::delete_acls_request::DeleteAclsFilter;
use skidway_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest,
};

use super::{Admin, check, missing_entry};
use crate::types::text;
use crate::{Error, ErrorKind, Result};

/// Matches every value of a numbered field in a filter.
const ANY: i8 = 1;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// Controllers limit the work that one request may ask of them.
const ACLS_PER_REQUEST: usize = 100;

/// Declares an enum that is numbered as on the wire.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
            /// A value from a broker that this version of the client does not know.
            #[non_exhaustive]
            Other(i8),
        }

        impl $name {
            fn from_wire(number: i8) -> Result<Self> {
                match number {
                    $($number => Ok(Self::$variant),)*
                    // In a delete filter, these values would match other ACLs.
                    ..=ANY => Err(unknown_acl()),
                    _ => Ok(Self::Other(number)),
                }
            }

            fn to_wire(self) -> i8 {
                match self {
                    $(Self::$variant => $number,)*
                    Self::Other(number) => number,
                }
            }
        }
    };
}

numbered! {
    /// What kind of thing an [`Acl`] protects.
    ResourceType {
        /// A topic.
        Topic = 2,
        /// A consumer group.
        Group = 3,
        /// The cluster as a whole. Its name is [`Acl::CLUSTER`].
        Cluster = 4,
        /// A transactional id.
        TransactionalId = 5,
        /// One of Kafka's delegation tokens.
        DelegationToken = 6,
        /// A user, for whom such tokens are made.
        User = 7,
    }
}

numbered! {
    /// What an [`Acl`] allows or denies.
    Operation {
        /// Any of the others.
        All = 2,
        /// Consume from a topic, or take part in a group.
        Read = 3,
        /// Produce to a topic, or run a transaction.
        Write = 4,
        /// Create a topic.
        Create = 5,
        /// Delete a topic or its records, or a group or its offsets.
        Delete = 6,
        /// Add partitions, or change the cluster's replicas, users and ACLs.
        Alter = 7,
        /// See that it exists, and its state. `Read`, `Write`, `Delete` and `Alter` imply this.
        Describe = 8,
        /// Requests between Kafka's brokers.
        ClusterAction = 9,
        /// Read its configs.
        DescribeConfigs = 10,
        /// Change its configs.
        AlterConfigs = 11,
        /// Get a producer id without permission to write to any topic.
        IdempotentWrite = 12,
        /// Make delegation tokens for a user.
        CreateTokens = 13,
        /// List a user's delegation tokens.
        DescribeTokens = 14,
        /// Leave a transaction's outcome to an outside coordinator.
        TwoPhaseCommit = 15,
    }
}

/// One rule: it allows or denies a principal an operation on some resources. A deny rule overrides
/// any allow rule.
///
/// ```
/// use skidway_client::admin::{Acl, Operation, ResourceType};
///
/// let acl = Acl::allow("User:billing", Operation::Read, ResourceType::Topic, "orders-").prefixed();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Acl {
    /// The principal, such as `User:alice`, or `User:*` for everyone.
    pub principal: String,
    /// The type of the resources.
    pub resource_type: ResourceType,
    /// The resource's name, or `*` for every one.
    pub name: String,
    /// Whether `name` is a prefix of the resources' names.
    pub is_prefixed: bool,
    /// The operation that is allowed or denied.
    pub operation: Operation,
    /// The IP address that the client connects from, or `*` for any.
    pub host: String,
    /// True if it allows the operation, false if it denies it.
    pub allows: bool,
}

impl Acl {
    /// The name of the one resource of the type [`ResourceType::Cluster`].
    pub const CLUSTER: &str = "kafka-cluster";

    /// Allows `principal` the operation on the resource with this name, from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: Operation,
        resource_type: ResourceType,
        name: impl Into<String>,
    ) -> Self {
        Self {
            principal: principal.into(),
            resource_type,
            name: name.into(),
            is_prefixed: false,
            operation,
            host: "*".into(),
            allows: true,
        }
    }

    /// The opposite of [`allow`](Self::allow).
    pub fn deny(
        principal: impl Into<String>,
        operation: Operation,
        resource_type: ResourceType,
        name: impl Into<String>,
    ) -> Self {
        Self { allows: false, ..Self::allow(principal, operation, resource_type, name) }
    }

    /// Makes it cover every resource whose name starts with its own.
    #[must_use]
    pub fn prefixed(mut self) -> Self {
        self.is_prefixed = true;
        self
    }

    /// Limits it to clients that connect from this IP address.
    #[must_use]
    pub fn host(mut self, ip: impl Into<String>) -> Self {
        self.host = ip.into();
        self
    }

    fn read(
        (resource_type, name, pattern): (i8, &str, i8),
        (principal, host, operation, permission): (&str, &str, i8, i8),
    ) -> Result<Self> {
        if ![LITERAL, PREFIXED].contains(&pattern) || ![DENY, ALLOW].contains(&permission) {
            return Err(unknown_acl());
        }
        Ok(Self {
            principal: principal.into(),
            resource_type: ResourceType::from_wire(resource_type)?,
            name: name.into(),
            is_prefixed: pattern == PREFIXED,
            operation: Operation::from_wire(operation)?,
            host: host.into(),
            allows: permission == ALLOW,
        })
    }

    fn creation(&self) -> AclCreation {
        AclCreation::default()
            .with_resource_type(self.resource_type.to_wire())
            .with_resource_name(text(&self.name))
            .with_resource_pattern_type(if self.is_prefixed { PREFIXED } else { LITERAL })
            .with_principal(text(&self.principal))
            .with_host(text(&self.host))
            .with_operation(self.operation.to_wire())
            .with_permission_type(if self.allows { ALLOW } else { DENY })
    }

    /// The filter that matches only this ACL.
    fn filter(&self) -> DeleteAclsFilter {
        let it = self.creation();
        DeleteAclsFilter::default()
            .with_resource_type_filter(it.resource_type)
            .with_resource_name_filter(Some(it.resource_name))
            .with_pattern_type_filter(it.resource_pattern_type)
            .with_principal_filter(Some(it.principal))
            .with_host_filter(Some(it.host))
            .with_operation(it.operation)
            .with_permission_type(it.permission_type)
    }

    fn subject(&self) -> impl fmt::Display {
        let (principal, kind, name) = (&self.principal, self.resource_type, &self.name);
        format!("the ACL for {principal:?} on {kind:?} {name:?}")
    }
}

fn unknown_acl() -> Error {
    let message = "the broker lists an ACL of a kind that this client does not know";
    Error::new(ErrorKind::Unsupported, message)
}

fn check_created(acls: &[Acl], response: &CreateAclsResponse) -> Result<()> {
    acls.iter().enumerate().try_for_each(|(index, acl)| {
        let result = response.results.get(index).ok_or_else(missing_entry)?;
        check(result.error_code, &result.error_message).map_err(|it| it.context(acl.subject()))
    })
}

/// Those of `acls` that the broker found and deleted.
fn read_deleted(acls: &[Acl], response: &DeleteAclsResponse) -> Result<Vec<Acl>> {
    let mut deleted = Vec::new();
    for (index, acl) in acls.iter().enumerate() {
        let result = response.filter_results.get(index).ok_or_else(missing_entry)?;
        let about = |error: Error| error.context(acl.subject());
        check(result.error_code, &result.error_message).map_err(about)?;
        if let Some(found) = result.matching_acls.first() {
            check(found.error_code, &found.error_message).map_err(about)?;
            deleted.push(acl.clone());
        }
    }
    Ok(deleted)
}

impl Admin {
    /// Every ACL, in order of principal and resource. On a cluster that does not enforce ACLs,
    /// this, `create_acls` and `delete_acls` fail with [`ErrorKind::Unsupported`].
    pub async fn acls(&self) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let resources = self.call(1..=3, request, |reply| {
            check(reply.error_code, &reply.error_message).map(|()| reply.resources)
        });
        let mut acls = Vec::new();
        for on in resources.await.map_err(|error| error.context("listing ACLs"))? {
            let pattern = (on.resource_type, &*on.resource_name, on.pattern_type);
            for it in &on.acls {
                let rule = (&*it.principal, &*it.host, it.operation, it.permission_type);
                acls.push(Acl::read(pattern, rule)?);
            }
        }
        acls.sort();
        Ok(acls)
    }

    /// Adds those of `acls` that are not there yet. After a failure, some may have been added.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Result<()> {
        for acls in Vec::from_iter(acls).chunks(ACLS_PER_REQUEST) {
            let creations = acls.iter().map(Acl::creation).collect();
            let request = CreateAclsRequest::default().with_creations(creations);
            self.call(1..=3, request, |it| check_created(acls, &it)).await?;
        }
        Ok(())
    }

    /// Deletes exactly these ACLs, and returns those that existed. A `*` matches only a literal
    /// `*`. After a failure, some may have been deleted.
    pub async fn delete_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Result<Vec<Acl>> {
        let mut deleted = Vec::new();
        for acls in Vec::from_iter(acls).chunks(ACLS_PER_REQUEST) {
            let filters = acls.iter().map(Acl::filter).collect();
            let request = DeleteAclsRequest::default().with_filters(filters);
            deleted.extend(self.call(1..=3, request, |it| read_deleted(acls, &it)).await?);
        }
        Ok(deleted)
    }
}
