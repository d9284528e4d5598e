//! AlterClientQuotas and DescribeClientQuotas. Every entity has a name of the run's own in it, so
//! that no quota binds another script.

use anyhow::{Result, ensure};
use skidway_protocol::StrBytes;
use skidway_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use skidway_protocol::messages::describe_client_quotas_request::ComponentData;
use skidway_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::setup::text;
use crate::session::Session;

const USER: &str = "user";
const CLIENT: &str = "client-id";
const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const IP: &str = "ip";
pub(super) const TIME: &str = "request_percentage";
pub(super) const MUTATIONS: &str = "controller_mutation_rate";
const CONNECTIONS: &str = "connection_creation_rate";
/// Reserved for documentation, so no client has it.
const UNUSED_IP: &str = "192.0.2.1";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

type Name<'a> = Option<&'a StrBytes>;

fn entry(entity: &[(&str, Name)], ops: &[(&str, Option<f64>)]) -> EntryData {
    let part = |&(kind, name): &(&str, Name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.cloned())
    };
    let op = |&(key, value): &(&str, Option<f64>)| {
        let op = OpData::default().with_key(text(key));
        op.with_value(value.unwrap_or(0.0)).with_remove(value.is_none())
    };
    EntryData::default()
        .with_entity(entity.iter().map(part).collect())
        .with_ops(ops.iter().map(op).collect())
}

fn request(entries: Vec<EntryData>) -> AlterClientQuotasRequest {
    AlterClientQuotasRequest::default().with_entries(entries)
}

fn alter(s: &mut Session, step: &str, request: AlterClientQuotasRequest) -> Result<()> {
    s.ask_and(step, &request, |_, reply| {
        for entry in &mut reply.entries {
            entry.entity.sort_by_key(|it| it.entity_type.clone());
        }
        reply.entries.sort_by_key(|it| format!("{:?}", it.entity));
    })
}

fn describe(s: &mut Session, step: &str, strict: bool, filter: &[(&str, i8, Name)]) -> Result<()> {
    let component = |&(kind, how, name): &(&str, i8, Name)| {
        ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(how)
            .with_match(name.cloned())
    };
    let request = DescribeClientQuotasRequest::default()
        .with_components(filter.iter().map(component).collect())
        .with_strict(strict);
    s.ask_and(step, &request, |s, reply| {
        let Some(entries) = &mut reply.entries else {
            return;
        };
        let is_own = |name: &StrBytes| s.owns(name) || name.as_str() == UNUSED_IP;
        entries.retain(|it| it.entity.iter().flat_map(|it| &it.entity_name).any(is_own));
        for entry in entries.iter_mut() {
            entry.entity.sort_by_key(|it| it.entity_type.clone());
            entry.values.sort_by_key(|it| it.key.clone());
        }
        entries.sort_by_key(|it| format!("{:?}", it.entity));
    })
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let names = ["alice", "app", "bob"].map(|name| s.name(name).0);
    let [alice, app, bob] = names.each_ref().map(Some);
    let both = [(PRODUCE, Some(1e6)), (FETCH, Some(2e6))];
    let entities: [&[(&str, Name)]; 5] = [
        &[(USER, alice)],
        &[(CLIENT, app)],
        &[(USER, alice), (CLIENT, app)],
        &[(USER, alice), (CLIENT, None)],
        &[(CLIENT, app), (USER, None)],
    ];
    let all = |ops| request(entities.map(|entity| entry(entity, ops)).into());
    alter(s, "setting", all(&both))?;
    alter(s, "nothing", request(Vec::new()))?;
    let trial = request(vec![entry(&[(USER, bob)], &both)]);
    alter(s, "a trial", trial.with_validate_only(true))?;
    refusals(s, bob)?;
    s.settle()?;
    filters(s, alice, app)?;

    alter(s, "removing one key", all(&[(FETCH, None)]))?;
    s.settle()?;
    describe(s, "with one key", false, &[])?;
    alter(s, "removing the other", all(&[(PRODUCE, None), (FETCH, None)]))?;
    s.settle()?;
    describe(s, "with none", false, &[])?;
    time_and_mutations(s, bob)?;
    addresses(s)
}

fn time_and_mutations(s: &mut Session, bob: Name) -> Result<()> {
    let of_bob = |time, mutations| {
        request(vec![entry(&[(USER, bob)], &[(TIME, time), (MUTATIONS, mutations)])])
    };
    alter(s, "time and mutations", of_bob(Some(250.5), Some(0.25)))?;
    alter(s, "no time", of_bob(Some(0.0), None))?;
    alter(s, "negative mutations", of_bob(None, Some(-1.0)))?;
    s.settle()?;
    describe(s, "with time and mutations", false, &[])?;
    alter(s, "removing time and mutations", of_bob(None, None))
}

fn addresses(s: &mut Session) -> Result<()> {
    let (ip, empty, host) = (text(UNUSED_IP), text(""), text("localhost"));
    let of = |name, key, value| request(vec![entry(&[(IP, name)], &[(key, value)])]);
    alter(s, "an address", of(Some(&ip), CONNECTIONS, Some(9.0)))?;
    for (step, name, key, value) in [
        ("every address", None, CONNECTIONS, 9.0),
        ("an empty address", Some(&empty), CONNECTIONS, 9.0),
        ("a host name", Some(&host), CONNECTIONS, 9.0),
        ("no connections", Some(&ip), CONNECTIONS, 0.0),
        ("a part of a connection", Some(&ip), CONNECTIONS, 1.5),
        ("too many connections", Some(&ip), CONNECTIONS, 3e9),
        ("bytes of an address", Some(&ip), PRODUCE, 9.0),
    ] {
        alter(s, step, of(name, key, Some(value)).with_validate_only(true))?;
    }
    s.settle()?;
    describe(s, "that address", true, &[(IP, EXACT, Some(&ip))])?;
    describe(s, "the default address", false, &[(IP, DEFAULT, None)])?;
    describe(s, "addresses", false, &[(IP, ANY, None)])?;
    describe(s, "all, with addresses", false, &[])?;
    alter(s, "removing the address", of(Some(&ip), CONNECTIONS, None))?;
    s.settle()
}

/// Sets one `key` for the client id `client`.
pub(super) fn limit(
    s: &mut Session,
    client: &StrBytes,
    key: &str,
    value: Option<f64>,
) -> Result<()> {
    let reply = s.call(1, &request(vec![entry(&[(CLIENT, Some(client))], &[(key, value)])]))?;
    ensure!(reply.entries[0].error_code == 0, "cannot set {key}: {reply:?}");
    s.settle()
}

fn refusals(s: &mut Session, bob: Name) -> Result<()> {
    let (empty, rate) = (text(""), [(PRODUCE, Some(1e6))]);
    let of_bob = |ops| entry(&[(USER, bob)], ops);
    for (step, entry) in [
        ("no entity", entry(&[], &rate)),
        ("an unknown type", entry(&[("group", bob)], &rate)),
        ("an empty name", entry(&[(USER, Some(&empty))], &rate)),
        ("a user at an ip", entry(&[(USER, bob), ("ip", None)], &rate)),
        ("no keys", of_bob(&[])),
        ("an unknown key", of_bob(&[("speed", Some(1.0))])),
        ("removing an unknown key", of_bob(&[("speed", None)])),
        ("connections of a user", of_bob(&[(CONNECTIONS, Some(1.0))])),
        ("a key twice", of_bob(&[(FETCH, Some(1.0)), (FETCH, Some(2.0))])),
        ("zero", of_bob(&[(FETCH, Some(0.0))])),
        ("a negative rate", of_bob(&[(FETCH, Some(-1.0))])),
        ("a fraction", of_bob(&[(FETCH, Some(1.5))])),
        ("too high a rate", of_bob(&[(FETCH, Some(1e19))])),
        ("one good key", of_bob(&[(PRODUCE, Some(1.0)), (FETCH, Some(0.0))])),
    ] {
        alter(s, step, request(vec![entry]))?;
    }
    let twice = request(vec![of_bob(&rate); 2]);
    alter(s, "an entity twice", twice.with_validate_only(true))
}

fn filters(s: &mut Session, alice: Name, app: Name) -> Result<()> {
    let filters: [(_, &[_]); 16] = [
        ("all", &[]),
        ("a user", &[(USER, EXACT, alice)]),
        ("another user", &[(USER, EXACT, app)]),
        ("the default user", &[(USER, DEFAULT, None)]),
        ("any user", &[(USER, ANY, None)]),
        ("any client", &[(CLIENT, ANY, None)]),
        ("a pair", &[(USER, EXACT, alice), (CLIENT, EXACT, app)]),
        ("any pair", &[(CLIENT, ANY, None), (USER, ANY, None)]),
        ("any ip", &[("ip", ANY, None)]),
        ("an ip and a user", &[("ip", ANY, None), (USER, ANY, None)]),
        ("a type twice", &[(USER, ANY, None), (USER, DEFAULT, None)]),
        ("no type", &[("", ANY, None)]),
        ("a strange type", &[("group", ANY, None)]),
        ("a missing name", &[(USER, EXACT, None)]),
        ("a needless name", &[(USER, DEFAULT, alice)]),
        ("a strange match", &[(USER, 3, None)]),
    ];
    for (step, filter) in filters {
        describe(s, step, false, filter)?;
        describe(s, &format!("{step}, strictly"), true, filter)?;
    }
    Ok(())
}
