//! Changes to clients' quotas.

use skidway_metadata::{
    FormatVersion, Image, MetadataDraft, MetadataRecord, Quota, QuotaEntity, QuotaName, QuotaType,
    Quotas,
};
use skidway_protocol::ResponseError::{InvalidRequest, PolicyViolation, UnsupportedVersion};
use skidway_settings::{CONNECTION_RATE, rate_limited_listener, same_listener};

use super::{AdminResult, Because};

/// Every node holds them all, and a request may list them all.
const MAX_QUOTAS: usize = 100_000;
const MAX_NAME_BYTES: usize = Quotas::MAX_NAME_BYTES;

/// Sets each key of `changes` to its value, or removes it if it has none. All are made, or none.
pub fn alter_quota(
    draft: &mut MetadataDraft,
    entity: QuotaEntity,
    changes: &[(&str, Option<f64>)],
) -> AdminResult {
    check_entity(&entity)?;
    let quotas = draft.image().quotas();
    let before = quotas.of(&entity);
    let mut quota = before;
    for &(key, value) in changes {
        let is_named = |it: &QuotaType| it.key() == key;
        match (types_of(&entity).find(is_named), value) {
            (Some(quota_type), Some(value)) => {
                check_value(quota_type, value)?;
                check_version(draft.image().format(), quota_type.since(), key)?;
                quota = quota.with(quota_type, value);
            }
            (Some(quota_type), None) => quota = quota.with(quota_type, 0.0),
            (None, Some(_)) => {
                let whom = if entity.ip.is_some() { "An ip" } else { "A user or a client id" };
                let keys = Vec::from_iter(types_of(&entity).map(QuotaType::key)).join(", ");
                let message = format!("{whom} has no quota {key:?}, only {keys}.");
                return Err(InvalidRequest.because(message));
            }
            (None, None) => {}
        }
    }
    if quota == before {
        return Ok(());
    }
    if before == Quota::default() && quotas.count() >= MAX_QUOTAS {
        return Err(PolicyViolation.because(format!("A cluster has at most {MAX_QUOTAS} quotas.")));
    }
    draft.push(MetadataRecord::QuotaSet { entity, quota });
    Ok(())
}

/// Checks a valid broker config against the cluster, if it limits the rate of connections.
pub(super) fn check_connection_rate(image: &Image, name: &str, value: &str) -> AdminResult {
    let listener = rate_limited_listener(name);
    if listener.is_none() && (name != CONNECTION_RATE || value.trim().parse() == Ok(i32::MAX)) {
        return Ok(());
    }
    check_version(image.format(), FormatVersion::V2, name)?;
    let mut known = image.brokers().flat_map(|broker| broker.profile.listeners.keys());
    match listener {
        Some(listener) if !known.any(|it| same_listener(it, listener)) => {
            Err(InvalidRequest
                .because(format!("No broker has a listener {listener:?} for clients.")))
        }
        _ => Ok(()),
    }
}

/// Nodes of an older release may still join a cluster whose version is before `needed`.
fn check_version(version: FormatVersion, needed: FormatVersion, key: &str) -> AdminResult {
    if version >= needed {
        return Ok(());
    }
    Err(UnsupportedVersion.because(format!(
        "{key} needs version {needed} of the cluster, which is at version {version}: upgrade every \
         node, and then run `skidway cluster upgrade`."
    )))
}

fn types_of(entity: &QuotaEntity) -> impl Iterator<Item = QuotaType> {
    QuotaType::ALL.into_iter().filter(|&it| (it == QuotaType::Connection) == entity.ip.is_some())
}

fn check_entity(entity: &QuotaEntity) -> AdminResult {
    if entity.ip.is_some() == (entity.user.is_some() || entity.client.is_some()) {
        let message = "A quota is for a user, a client id or both, or else for an ip alone.";
        return Err(InvalidRequest.because(message));
    }
    for name in entity.user.iter().chain(&entity.client) {
        if matches!(name, QuotaName::Named(name) if !(1..=MAX_NAME_BYTES).contains(&name.len())) {
            return Err(InvalidRequest.because(format!(
                "The user and the client id of a quota each have from 1 to {MAX_NAME_BYTES} bytes."
            )));
        }
    }
    Ok(())
}

fn check_value(quota_type: QuotaType, value: f64) -> AdminResult {
    let is_whole_up_to = |most: f64| (1.0..=most).contains(&value) && value.fract() == 0.0;
    let (is_valid, rule) = match quota_type {
        QuotaType::Produce | QuotaType::Fetch => {
            (is_whole_up_to(i64::MAX as f64), "a whole number from 1 to 2^63")
        }
        QuotaType::Connection => {
            (is_whole_up_to(i32::MAX.into()), "a whole number from 1 to 2147483647")
        }
        QuotaType::Request | QuotaType::Mutation => {
            (value > 0.0 && value.is_finite(), "a number above 0")
        }
    };
    let refusal = || format!("{} must be {rule}, not {value:?}.", quota_type.key());
    if is_valid { Ok(()) } else { Err(InvalidRequest.because(refusal())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCE: &str = "producer_byte_rate";
    const FETCH: &str = "consumer_byte_rate";
    const TIME: &str = "request_percentage";
    const MUTATIONS: &str = "controller_mutation_rate";
    const CONNECTIONS: &str = "connection_creation_rate";

    /// `*` is the default, and `-` no part of the entity.
    fn entity(user: &str, client: &str) -> QuotaEntity {
        let [user, client] = [user, client].map(|name| match name {
            "-" => None,
            "*" => Some(QuotaName::Default),
            name => Some(QuotaName::Named(name.into())),
        });
        QuotaEntity { user, client, ip: None }
    }

    fn address(ip: &str) -> QuotaEntity {
        let name = QuotaName::parse_ip(ip).unwrap_or(QuotaName::Default);
        QuotaEntity { ip: Some(name), ..QuotaEntity::default() }
    }

    fn cluster_at(version: FormatVersion) -> MetadataDraft {
        let mut image = Image::default();
        image.apply(&MetadataRecord::FormatSet(version));
        MetadataDraft::new(&image)
    }

    #[test]
    fn quotas_bind_in_kafkas_order_and_survive_a_snapshot() {
        let order = [
            entity("alice", "app"),
            entity("alice", "*"),
            entity("alice", "-"),
            entity("*", "app"),
            entity("*", "*"),
            entity("*", "-"),
            entity("-", "app"),
            entity("-", "*"),
        ];
        let mut draft = cluster_at(FormatVersion::OLDEST);
        alter_quota(&mut draft, entity("-", "*"), &[(FETCH, Some(77.0))]).unwrap();
        alter_quota(&mut draft, entity("bob", "app"), &[(PRODUCE, Some(99.0))]).unwrap();
        for (rate, entity) in (1..).zip(&order) {
            alter_quota(&mut draft, entity.clone(), &[(PRODUCE, Some(rate.into()))]).unwrap();
        }
        assert_eq!(Image::decode(&draft.image().encode()).unwrap(), *draft.image());
        let binding =
            |draft: &MetadataDraft, of| draft.image().quotas().binding(of, "alice", "app");
        for (rate, next) in (1..).zip(order) {
            assert_eq!(binding(&draft, QuotaType::Produce), Some((next.clone(), f64::from(rate))));
            assert_eq!(binding(&draft, QuotaType::Fetch), Some((entity("-", "*"), 77.0)));
            alter_quota(&mut draft, next, &[(PRODUCE, None)]).unwrap();
        }
        assert_eq!(binding(&draft, QuotaType::Produce), None);
        assert_eq!(draft.image().quotas().count(), 2);
    }

    #[test]
    fn a_refused_change_leaves_no_part_of_itself() {
        let mut draft = cluster_at(FormatVersion::V2);
        let values = [0.0, -1.0, 0.5, 1.5, 1e19, f64::NAN, f64::INFINITY];
        let changes = values.map(|value| (FETCH, Some(value))).into_iter();
        let others = [
            (TIME, 0.0),
            (TIME, f64::NAN),
            (MUTATIONS, f64::INFINITY),
            (CONNECTIONS, 1.0),
            ("speed", 1.0),
        ];
        for change in changes.chain(others.map(|(key, value)| (key, Some(value)))) {
            let changes = [(PRODUCE, Some(1.0)), change];
            let refused = alter_quota(&mut draft, entity("alice", "-"), &changes).unwrap_err();
            assert!(refused.message.contains(change.0), "{refused}");
        }
        let long = "x".repeat(MAX_NAME_BYTES + 1);
        for entity in [entity("-", "-"), entity("", "-"), entity("*", &long)] {
            let refused = alter_quota(&mut draft, entity, &[(PRODUCE, Some(1.0))]);
            assert_eq!(refused.unwrap_err().kind, InvalidRequest);
        }
        for (key, value) in [(CONNECTIONS, 0.5), (CONNECTIONS, 3e9), (PRODUCE, 1.0)] {
            let refused = alter_quota(&mut draft, address("*"), &[(key, Some(value))]);
            assert!(refused.unwrap_err().message.contains(key));
        }
        assert_eq!(draft.finish().1, []);
    }

    #[test]
    fn a_limit_on_the_rate_of_connections_needs_version_2_and_a_listener_that_exists() {
        let check = |version, name: &str, value| {
            check_connection_rate(cluster_at(version).image(), name, value).map_err(|it| it.kind)
        };
        assert_eq!(check(FormatVersion::OLDEST, CONNECTION_RATE, "2147483647"), Ok(()));
        assert_eq!(check(FormatVersion::OLDEST, CONNECTION_RATE, "5"), Err(UnsupportedVersion));
        assert_eq!(check(FormatVersion::V2, CONNECTION_RATE, "5"), Ok(()));
        let misspelt = format!("listener.name.cleints.{CONNECTION_RATE}");
        assert_eq!(check(FormatVersion::V2, &misspelt, "5"), Err(InvalidRequest));
    }

    #[test]
    fn the_newer_quotas_need_version_2_and_survive_a_snapshot() {
        let (mut old, mut new) = (cluster_at(FormatVersion::OLDEST), cluster_at(FormatVersion::V2));
        for (entity, key, value) in [
            (address("*"), CONNECTIONS, 5.0),
            (address("[::ffff:10.0.0.7]"), CONNECTIONS, 9.0),
            (entity("alice", "-"), TIME, 0.25),
            (entity("-", "app"), MUTATIONS, 1.5),
        ] {
            let refused = alter_quota(&mut old, entity.clone(), &[(key, Some(value))]).unwrap_err();
            assert_eq!(refused.kind, UnsupportedVersion);
            alter_quota(&mut old, entity.clone(), &[(key, None)]).unwrap();
            alter_quota(&mut new, entity.clone(), &[(key, Some(value))]).unwrap();
            assert_eq!(new.image().quotas().limits_requests(), entity.ip.is_none());
        }
        assert_eq!(old.finish().1, []);
        let image = Image::decode(&new.image().encode()).unwrap();
        assert_eq!(image, *new.image());
        let rate = |ip: &str| image.quotas().connection_rate(ip.parse().unwrap());
        assert_eq!([rate("10.0.0.7"), rate("10.0.0.8")], [Some(9.0), Some(5.0)]);
    }
}
