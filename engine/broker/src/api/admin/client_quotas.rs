//! DescribeClientQuotas and AlterClientQuotas.

use std::ops::RangeInclusive;

use skidway_controller::{Controller, admin};
use skidway_metadata::{Draft, Flow, QuotaEntity, QuotaName};
use skidway_protocol::messages::alter_client_quotas_request::EntryData as Alteration;
use skidway_protocol::messages::describe_client_quotas_request::ComponentData;
use skidway_protocol::messages::{
    AlterClientQuotasRequest as AlterRequest, AlterClientQuotasResponse as AlterResponse,
    DescribeClientQuotasRequest as DescribeRequest,
    DescribeClientQuotasResponse as DescribeResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};
use skidway_protocol::{ResponseError, StrBytes};

use super::failure::Failure;
use super::fields::{distinct, repeated, text};
use super::forward::{Change, forward};
use crate::api::{Api, Call};

const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Kafka's quotas on the rate of connections. None can be set, so none is found.
const IP: &str = "ip";

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

pub(super) struct DescribeClientQuotas;

impl Api for DescribeClientQuotas {
    type Request = DescribeRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(call: &Call, request: DescribeRequest) -> DescribeResponse {
        if let Err(failure) = check_filter(&request.components) {
            return undescribed(failure);
        }
        let image = call.shard.image();
        let chosen = (image.quotas().iter()).filter(|(entity, _)| matches(&request, entity));
        let entries = chosen.map(|(entity, quota)| {
            let entity = parts(entity).map(|(kind, name)| {
                described::EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name.map(text))
            });
            let values = Flow::ALL.into_iter().filter_map(|flow| {
                let value = described::ValueData::default().with_key(flow.key().into());
                Some(value.with_value(quota.rate(flow)? as f64))
            });
            (described::EntryData::default().with_entity(entity.collect()))
                .with_values(values.collect())
        });
        DescribeResponse::default().with_entries(Some(entries.collect()))
    }
}

pub(super) fn undescribed(failure: Failure) -> DescribeResponse {
    DescribeResponse::default()
        .with_error_code(failure.code)
        .with_error_message(failure.message)
        .with_entries(None)
}

/// The types that an entity has, each with its name unless that is the default.
fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let parts = [(CLIENT, &entity.client), (USER, &entity.user)].into_iter();
    parts.filter_map(|(kind, name)| match name.as_ref()? {
        QuotaName::Default => Some((kind, None)),
        QuotaName::Named(name) => Some((kind, Some(&**name))),
    })
}

fn check_filter(components: &[ComponentData]) -> Result<(), Failure> {
    let kinds = || components.iter().map(|it| it.entity_type.as_str());
    if kinds().any(str::is_empty) || !repeated(kinds()).is_empty() {
        return Err(Failure::invalid(
            "Each part of a filter names another type of entity.",
        ));
    }
    for component in components {
        let kind = component.entity_type.as_str();
        if ![USER, CLIENT, IP].contains(&kind) {
            let message = format!("There is no type of entity {kind:?}.");
            return Err(Failure::new(ResponseError::UnsupportedVersion, message));
        }
        let wanted = (component.match_type, &component._match);
        if !matches!(wanted, (EXACT, Some(_)) | (DEFAULT | ANY, None)) {
            return Err(Failure::invalid(
                "A filter matches a name that it gives, or else the default or any name.",
            ));
        }
    }
    match components.len() > 1 && kinds().any(|kind| kind == IP) {
        true => Err(Failure::invalid("A filter for an ip has no other part.")),
        false => Ok(()),
    }
}

fn matches(filter: &DescribeRequest, entity: &QuotaEntity) -> bool {
    let has = |wanted: &ComponentData| {
        parts(entity).any(|(kind, name)| {
            kind == wanted.entity_type.as_str()
                && (wanted.match_type == ANY || name == wanted._match.as_deref())
        })
    };
    let has_no_more = parts(entity).count() == filter.components.len();
    filter.components.iter().all(has) && (has_no_more || !filter.strict)
}

pub(super) struct AlterClientQuotas;

impl Api for AlterClientQuotas {
    type Request = AlterRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(call: &Call, request: AlterRequest) -> AlterResponse {
        forward::<Self>(call, &request, None).await
    }
}

impl Change for AlterClientQuotas {
    fn items(request: &AlterRequest) -> usize {
        request.entries.len()
    }

    fn is_trial(request: &AlterRequest) -> bool {
        request.validate_only
    }

    fn decide(_: &mut Controller, draft: &mut Draft, request: &AlterRequest) -> AlterResponse {
        let twice = repeated(request.entries.iter().map(identity));
        respond(request, |entry| {
            let ops = entry.ops.iter();
            let ops = Vec::from_iter(ops.map(|op| (&*op.key, (!op.remove).then_some(op.value))));
            if twice.contains(&identity(entry)) || !repeated(ops.iter().map(|op| op.0)).is_empty() {
                return Err(Failure::invalid(
                    "A request may name an entity, and each of its keys, only once.",
                ));
            }
            Ok(admin::alter_quota(draft, entity(entry)?, &ops)?)
        })
    }

    fn fail(request: &AlterRequest, failure: &Failure) -> AlterResponse {
        respond(request, |_| Err(failure.clone()))
    }
}

/// An entry's entity, whatever the order of its parts.
fn identity(entry: &Alteration) -> Vec<(&StrBytes, &Option<StrBytes>)> {
    let parts = entry.entity.iter();
    let mut parts = Vec::from_iter(parts.map(|it| (&it.entity_type, &it.entity_name)));
    parts.sort();
    parts
}

fn entity(entry: &Alteration) -> Result<QuotaEntity, Failure> {
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let slot = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            kind => {
                return Err(Failure::invalid(format!(
                    "Skidway enforces quotas only for a {USER} and a {CLIENT}, not for {kind:?}."
                )));
            }
        };
        let name = part.entity_name.as_deref();
        let name = name.map_or(QuotaName::Default, |name| QuotaName::Named(name.into()));
        if slot.replace(name).is_some() {
            return Err(Failure::invalid("An entity names each type only once."));
        }
    }
    Ok(entity)
}

fn respond(
    request: &AlterRequest,
    mut alter: impl FnMut(&Alteration) -> Result<(), Failure>,
) -> AlterResponse {
    let entries = distinct(&request.entries, identity).map(|entry| {
        let entity = identity(entry).into_iter().map(|(kind, name)| {
            (altered::EntityData::default().with_entity_type(kind.clone()))
                .with_entity_name(name.clone())
        });
        let (code, message) = Failure::fields(alter(entry));
        altered::EntryData::default()
            .with_entity(entity.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterResponse::default().with_entries(entries.collect())
}
