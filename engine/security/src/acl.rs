//! Kafka's model of permissions. An [`Acl`] allows or denies one principal, from one host, one
//! operation on the resources that its pattern matches.

use std::net::IpAddr;
use std::sync::Arc;

use crate::Principal;

/// As a name, a host or a user: every one.
pub const WILDCARD: &str = "*";

/// The name of the one resource of the type [`ResourceType::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";

/// Declares an enum that is numbered as on the wire.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(i8)]
        pub enum $name {
            $($(#[$doc])* $variant = $number,)*
        }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The value with this number. `None` for those that only filters use, such as "any".
            pub fn from_wire(number: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|&it| it as i8 == number)
            }
        }
    };
}

numbered! {
    /// What kind of thing is protected.
    ResourceType {
        /// A topic.
        Topic = 2,
        /// A consumer group.
        Group = 3,
        /// The cluster as a whole.
        Cluster = 4,
        /// A transactional id.
        TransactionalId = 5,
        /// Stored for Kafka's tools, but no API asks about it.
        DelegationToken = 6,
        /// Likewise.
        User = 7,
    }
}

numbered! {
    /// How an ACL's name is matched.
    PatternType {
        /// As a whole, unless it is [`WILDCARD`].
        Literal = 3,
        /// As the start of a resource's name.
        Prefixed = 4,
    }
}

numbered! {
    /// What is done to a resource.
    Operation {
        /// In an ACL: any of the others.
        All = 2,
        /// Consume, or take part in a group.
        Read = 3,
        /// Produce.
        Write = 4,
        /// Create a topic.
        Create = 5,
        /// Delete it, or its records.
        Delete = 6,
        /// Change its partitions, or the cluster's replicas, users and ACLs.
        Alter = 7,
        /// See that it exists, and its state.
        Describe = 8,
        /// Requests between Kafka's brokers.
        ClusterAction = 9,
        /// Read its configs.
        DescribeConfigs = 10,
        /// Change them.
        AlterConfigs = 11,
        /// Get a producer id.
        IdempotentWrite = 12,
        /// Stored for Kafka's tools, but no API asks about it.
        CreateTokens = 13,
        /// Likewise.
        DescribeTokens = 14,
        /// Likewise.
        TwoPhaseCommit = 15,
    }
}

numbered! {
    /// Whether an ACL allows or denies. A deny rule overrides any allow rule.
    Permission {
        /// Denies the operation.
        Deny = 2,
        /// Allows the operation.
        Allow = 3,
    }
}

/// One line of an access control list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    /// The resources that it is about.
    pub pattern: Pattern,
    /// What it says of them.
    pub rule: Rule,
}

/// Resources of one type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    /// Their type.
    pub resource: ResourceType,
    /// How `name` is matched.
    pub kind: PatternType,
    /// Their name, or its start.
    pub name: Arc<str>,
}

/// Who may, or may not, do what.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    /// As in `User:alice` or `User:*`.
    pub principal: Arc<str>,
    /// An IP address or [`WILDCARD`].
    pub host: Arc<str>,
    /// The operation.
    pub operation: Operation,
    /// Whether it is allowed.
    pub permission: Permission,
}

/// The client whose request is being authorized.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The principal that it authenticated as.
    pub principal: Principal,
    /// Where it connects from.
    pub ip: IpAddr,
}

impl Pattern {
    /// Whether it covers the resource of its type that has this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.kind {
            PatternType::Literal => *self.name == *name || &*self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&*self.name),
        }
    }
}

impl Rule {
    /// Whether the rule applies to `caller` doing `operation`. A rule that allows using a resource
    /// also allows describing it. A deny rule implies nothing more.
    pub fn applies(&self, caller: &Caller, operation: Operation) -> bool {
        use Operation::*;
        let implied = match operation {
            Describe => matches!(self.operation, Read | Write | Delete | Alter),
            DescribeConfigs => self.operation == AlterConfigs,
            _ => false,
        };
        let implied = implied && self.permission == Permission::Allow;
        // Parsed, because an IPv6 address has many spellings.
        let is_its_ip = |ip: IpAddr| ip.to_canonical() == caller.ip.to_canonical();
        (self.operation == operation || self.operation == All || implied)
            && (&*self.principal == caller.principal.as_str() || &*self.principal == "User:*")
            && (&*self.host == WILDCARD || self.host.parse().is_ok_and(is_its_ip))
    }
}

/// Selects ACLs to describe or delete. A field that is `None` matches all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    /// The type of their resources.
    pub resource: Option<ResourceType>,
    /// The name in their pattern.
    pub name: Option<&'a str>,
    /// Their pattern's type.
    pub kind: Option<PatternType>,
    /// Whether `name` is a resource's name, and selects every pattern that covers it.
    pub covering: bool,
    /// Their principal.
    pub principal: Option<&'a str>,
    /// Their host.
    pub host: Option<&'a str>,
    /// Their operation.
    pub operation: Option<Operation>,
    /// Their permission.
    pub permission: Option<Permission>,
}

impl Filter<'_> {
    /// Whether all the ACLs that it selects have the same name in their patterns.
    pub fn is_narrow(&self) -> bool {
        self.name.is_some() && !self.covering
    }

    /// Whether it selects `acl`.
    pub fn matches(&self, Acl { pattern, rule }: &Acl) -> bool {
        fn passes<T: PartialEq>(wanted: Option<T>, found: T) -> bool {
            wanted.is_none_or(|wanted| wanted == found)
        }
        let name_passes = if self.covering {
            self.name.is_none_or(|name| pattern.covers(name))
        } else {
            passes(self.name, &pattern.name)
        };
        name_passes
            && passes(self.resource, pattern.resource)
            && passes(self.kind, pattern.kind)
            && passes(self.principal, &rule.principal)
            && passes(self.host, &rule.host)
            && passes(self.operation, rule.operation)
            && passes(self.permission, rule.permission)
    }
}
