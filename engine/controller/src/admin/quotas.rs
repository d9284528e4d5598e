//! Changes to clients' quotas.

use skidway_metadata::{
    Flow, MetadataDraft, MetadataRecord, Quota, QuotaEntity, QuotaName, Quotas,
};
use skidway_protocol::ResponseError::{InvalidRequest, PolicyViolation};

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
        match (Flow::ALL.into_iter().find(|it| it.key() == key), value) {
            (Some(flow), Some(value)) => quota = quota.with(flow, rate(key, value)?),
            (Some(flow), None) => quota = quota.with(flow, 0),
            (None, Some(_)) => {
                return Err(InvalidRequest.because(format!(
                    "Skidway enforces only producer_byte_rate and consumer_byte_rate, not {key:?}."
                )));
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

fn check_entity(entity: &QuotaEntity) -> AdminResult {
    if *entity == QuotaEntity::default() {
        return Err(InvalidRequest.because("A quota is for a user, a client id or both."));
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

fn rate(key: &str, value: f64) -> AdminResult<u64> {
    if !(1.0..=i64::MAX as f64).contains(&value) || value.fract() != 0.0 {
        let message = format!("{key} must be a whole number from 1 to 2^63, not {value:?}.");
        return Err(InvalidRequest.because(message));
    }
    Ok(value as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use skidway_metadata::Image;

    const PRODUCE: &str = "producer_byte_rate";
    const FETCH: &str = "consumer_byte_rate";

    /// `*` is the default, and `-` no part of the entity.
    fn entity(user: &str, client: &str) -> QuotaEntity {
        let [user, client] = [user, client].map(|name| match name {
            "-" => None,
            "*" => Some(QuotaName::Default),
            name => Some(QuotaName::Named(name.into())),
        });
        QuotaEntity { user, client }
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
        let mut draft = MetadataDraft::new(&Image::default());
        alter_quota(&mut draft, entity("-", "*"), &[(FETCH, Some(77.0))]).unwrap();
        alter_quota(&mut draft, entity("bob", "app"), &[(PRODUCE, Some(99.0))]).unwrap();
        for (rate, entity) in (1..).zip(&order) {
            alter_quota(&mut draft, entity.clone(), &[(PRODUCE, Some(rate.into()))]).unwrap();
        }
        assert_eq!(Image::decode(&draft.image().encode()).unwrap(), *draft.image());
        let binding =
            |draft: &MetadataDraft, flow| draft.image().quotas().binding(flow, "alice", "app");
        for (rate, next) in (1..).zip(order) {
            assert_eq!(binding(&draft, Flow::Produce), Some((next.clone(), rate)));
            assert_eq!(binding(&draft, Flow::Fetch), Some((entity("-", "*"), 77)));
            alter_quota(&mut draft, next, &[(PRODUCE, None)]).unwrap();
        }
        assert_eq!(binding(&draft, Flow::Produce), None);
        assert_eq!(draft.image().quotas().count(), 2);
    }

    #[test]
    fn a_refused_change_leaves_no_part_of_itself() {
        let mut draft = MetadataDraft::new(&Image::default());
        let values = [0.0, -1.0, 0.5, 1.5, 1e19, f64::NAN, f64::INFINITY];
        let changes = values.map(|value| (FETCH, Some(value))).into_iter();
        for change in changes.chain([("request_percentage", Some(50.0))]) {
            let changes = [(PRODUCE, Some(1.0)), change];
            let refused = alter_quota(&mut draft, entity("alice", "-"), &changes).unwrap_err();
            assert!(refused.message.contains(change.0), "{refused}");
        }
        let long = "x".repeat(MAX_NAME_BYTES + 1);
        for entity in [entity("-", "-"), entity("", "-"), entity("*", &long)] {
            let refused = alter_quota(&mut draft, entity, &[(PRODUCE, Some(1.0))]);
            assert_eq!(refused.unwrap_err().kind, InvalidRequest);
        }
        assert_eq!(draft.finish().1, []);
    }
}
