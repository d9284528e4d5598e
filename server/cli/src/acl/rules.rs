//! From the flags of `skidway acl` to the ACLs that they stand for.

use std::fmt::Debug;
use std::net::IpAddr;

use clap::Args;
use skidway_client::admin::Operation::{self, *};
use skidway_client::admin::{Acl, ResourceType};

use crate::failure::{Failure, Result};

#[derive(Debug, Args)]
pub struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster as a whole
    #[arg(long)]
    cluster: bool,
}

#[derive(Debug, Args)]
pub struct Grant {
    /// A user's name, a principal such as User:CN=billing, or * for everyone
    #[arg(value_parser = principal)]
    pub(super) principal: String,
    #[command(flatten)]
    resources: Resources,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
    /// Any of all, read, write, create, delete, alter, describe, describe-configs, alter-configs,
    /// cluster-action, idempotent-write and two-phase-commit
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// Write, describe and create on the topics; write and describe on the transactional ids
    #[arg(long)]
    producer: bool,
    /// Read and describe on the topics; read on the groups
    #[arg(long)]
    consumer: bool,
    /// Deny instead of allow; a denial overrides any ACL that allows
    #[arg(long)]
    deny: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "IP", default_value = "*", value_parser = host)]
    host: String,
}

impl Resources {
    fn named(&self) -> Vec<(ResourceType, &str)> {
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = lists
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        let cluster = self.cluster.then_some((ResourceType::Cluster, Acl::CLUSTER));
        named.chain(cluster).collect()
    }

    /// Whether `acl` covers one of them, or none is named.
    pub(super) fn are_touched_by(&self, acl: &Acl) -> bool {
        let covers = |name: &str| {
            if acl.is_prefixed {
                name.starts_with(&acl.name)
            } else {
                [name, "*"].contains(&&*acl.name)
            }
        };
        let named = self.named();
        let is_touched =
            |&(kind, name): &(_, &str)| kind == acl.resource_type && (name == "*" || covers(name));
        named.is_empty() || named.iter().any(is_touched)
    }
}

impl Grant {
    /// The flags that select only some of a principal's ACLs.
    pub(super) const FLAGS: [&str; 10] = [
        "topic",
        "group",
        "transactional_id",
        "cluster",
        "prefix",
        "operation",
        "producer",
        "consumer",
        "deny",
        "host",
    ];

    pub(super) fn acls(&self) -> Result<Vec<Acl>> {
        let mut acls = Vec::new();
        for (kind, name) in self.resources.named() {
            let operations = self.operations(kind);
            if operations.is_empty() {
                let failure = format!("no operation is given for {} {name:?}", word(kind));
                let hint = "name some with --operation, --producer or --consumer";
                return Err(Failure::invalid(failure).hint(hint));
            }
            for operation in operations {
                let mut acl = Acl::allow(&self.principal, operation, kind, name).host(&self.host);
                acl.is_prefixed = self.prefix && kind != ResourceType::Cluster;
                acl.allows = !self.deny;
                acls.push(acl);
            }
        }
        if acls.is_empty() {
            let hint = "name one with --topic, --group, --transactional-id or --cluster";
            return Err(Failure::invalid("no resource is given").hint(hint));
        }
        acls.sort();
        acls.dedup();
        Ok(acls)
    }

    /// The two roles are those of Kafka's own tool.
    fn operations(&self, kind: ResourceType) -> Vec<Operation> {
        let (producer, consumer): (&[_], &[_]) = match kind {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let producer = if self.producer { producer } else { &[] };
        let consumer = if self.consumer { consumer } else { &[] };
        [&self.operation[..], producer, consumer].concat()
    }
}

/// The operations that a broker ever asks about, besides `All`.
fn operations_on(kind: ResourceType) -> &'static [Operation] {
    match kind {
        ResourceType::Topic => {
            &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
        }
        ResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        ResourceType::TransactionalId => &[Write, Describe, TwoPhaseCommit],
        _ => &[
            Create,
            Delete,
            Alter,
            Describe,
            DescribeConfigs,
            AlterConfigs,
            ClusterAction,
            IdempotentWrite,
        ],
    }
}

/// Refuses an ACL that a broker would store, but that would not do what it seems to.
pub(super) fn check(acl: &Acl) -> Result {
    if acl.name.len() > 1 && acl.name.ends_with('*') || acl.is_prefixed && acl.name == "*" {
        let failure = Failure::invalid(format!("the * in {:?} would match only a *", acl.name));
        return Err(failure
            .hint("use --prefix with the start of the names and no *, or * alone for all names"));
    }
    let known = operations_on(acl.resource_type);
    if acl.operation != All && !known.contains(&acl.operation) {
        let (operation, kind) = (word(acl.operation), word(acl.resource_type));
        let known = Vec::from_iter(known.iter().map(word)).join(", ");
        let failure = Failure::invalid(format!("{operation} means nothing on a {kind}"));
        return Err(failure.hint(format!("its operations are {known}")));
    }
    Ok(())
}

/// `DescribeConfigs` as `describe-configs`.
pub(super) fn word(variant: impl Debug) -> String {
    let mut word = String::new();
    for c in format!("{variant:?}").chars() {
        if c.is_ascii_uppercase() && !word.is_empty() {
            word.push('-');
        }
        word.push(c.to_ascii_lowercase());
    }
    word
}

/// Also as Kafka's tool spells it, `DescribeConfigs`, and as it shows it, `DESCRIBE_CONFIGS`.
fn operation(text: &str) -> Result<Operation, &'static str> {
    use ResourceType::{Cluster, Topic, TransactionalId};
    let name = text.replace(['-', '_'], "");
    let known = [Topic, Cluster, TransactionalId].into_iter().flat_map(operations_on);
    let found = known.chain(&[All]).find(|it| format!("{it:?}").eq_ignore_ascii_case(&name));
    found.copied().ok_or("--help lists the operations")
}

/// A bare name is a user's.
pub(super) fn principal(text: &str) -> Result<String, &'static str> {
    let typed = text.split_once(':').filter(|(kind, _)| kind.chars().all(char::is_alphabetic));
    match typed.unwrap_or(("User", text)) {
        ("", _) | (_, "") => Err("expected a name, such as alice or User:alice"),
        // Brokers compare it letter for letter.
        (kind, _) if kind != "User" && kind.eq_ignore_ascii_case("User") => {
            Err("the type is spelt User")
        }
        (kind, name) => Ok(format!("{kind}:{name}")),
    }
}

pub(super) fn host(text: &str) -> Result<String, &'static str> {
    if text == "*" || text.parse::<IpAddr>().is_ok() {
        Ok(text.into())
    } else {
        Err("expected one IP address, or *: brokers match neither names nor ranges")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_is_a_user_unless_it_says_otherwise() {
        for (typed, meant) in [
            ("*", "User:*"),
            ("User:a:b", "User:a:b"),
            ("CN=a:b", "User:CN=a:b"),
            ("Group:a", "Group:a"),
        ] {
            assert_eq!(principal(typed), Ok(meant.into()));
        }
        assert!(["", "User:", ":a", "user:a"].map(principal).iter().all(Result::is_err));
    }

    #[test]
    fn an_operation_may_be_spelt_in_any_tools_way() {
        let spellings = [&word(AlterConfigs), "AlterConfigs", "ALTER_CONFIGS"];
        assert_eq!(spellings.map(operation), [Ok(AlterConfigs); 3]);
    }
}
