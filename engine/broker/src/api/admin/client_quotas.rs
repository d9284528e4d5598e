//! DescribeClientQuotas and AlterClientQuotas.

use std::ops::RangeInclusive;

use skidway_controller::api::{AdminRequest, CLIENT, Failure, IP, USER, repeated, text};
use skidway_metadata::{QuotaEntity, QuotaName, QuotaType};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_client_quotas_request::ComponentData;
use skidway_protocol::messages::{
    AlterClientQuotasRequest as AlterRequest, AlterClientQuotasResponse as AlterResponse,
    DescribeClientQuotasRequest as DescribeRequest,
    DescribeClientQuotasResponse as DescribeResponse, describe_client_quotas_response as described,
};
use skidway_security::acl::Operation;

use super::access::require_cluster;
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};

impl Api for DescribeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Operation::DescribeConfigs, undescribed)
    }

    async fn handle(call: &Call, mut request: Self) -> DescribeResponse {
        if let Err(failure) = check_filter(&request.components) {
            return undescribed(failure);
        }
        for wanted in request.components.iter_mut().filter(|it| it.entity_type.as_str() == IP) {
            if let Some(QuotaName::Named(ip)) =
                wanted._match.as_deref().and_then(QuotaName::parse_ip)
            {
                wanted._match = Some(text(&ip));
            }
        }
        let image = call.shard.env.image();
        let chosen = image.quotas().iter().filter(|(entity, _)| matches(&request, entity));
        let entries = chosen.map(|(entity, quota)| {
            let entity = parts(entity).map(|(kind, name)| {
                described::EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name.map(text))
            });
            let values = QuotaType::ALL.into_iter().filter_map(|quota_type| {
                let value = described::ValueData::default().with_key(quota_type.key().into());
                Some(value.with_value(quota.rate(quota_type)?))
            });
            described::EntryData::default()
                .with_entity(entity.collect())
                .with_values(values.collect())
        });
        DescribeResponse::default().with_entries(Some(entries.collect()))
    }
}

impl Api for AlterRequest {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Operation::AlterConfigs, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> AlterResponse {
        forward(call, &request, None).await
    }
}

const EXACT: i8 = 0;

const DEFAULT: i8 = 1;

const ANY: i8 = 2;

fn undescribed(failure: Failure) -> DescribeResponse {
    DescribeResponse::default()
        .with_error_code(failure.code)
        .with_error_message(failure.message)
        .with_entries(None)
}

/// The types that an entity has, each with its name unless that is the default.
fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let parts = [(CLIENT, &entity.client), (IP, &entity.ip), (USER, &entity.user)].into_iter();
    parts.filter_map(|(kind, name)| match name.as_ref()? {
        QuotaName::Default => Some((kind, None)),
        QuotaName::Named(name) => Some((kind, Some(&**name))),
    })
}

fn check_filter(components: &[ComponentData]) -> Result<(), Failure> {
    let kinds = || components.iter().map(|it| it.entity_type.as_str());
    if kinds().any(str::is_empty) || !repeated(kinds()).is_empty() {
        return Err(Failure::invalid("Each part of a filter names another type of entity."));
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
    if components.len() > 1 && kinds().any(|kind| kind == IP) {
        Err(Failure::invalid("A filter for an ip has no other part."))
    } else {
        Ok(())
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
