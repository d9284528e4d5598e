//! AlterClientQuotas.

use std::ops::RangeInclusive;

use skidway_metadata::{QuotaEntity, QuotaName};
use skidway_protocol::StrBytes;
use skidway_protocol::messages::alter_client_quotas_request::EntryData as Alteration;
use skidway_protocol::messages::{
    AlterClientQuotasRequest as AlterRequest, AlterClientQuotasResponse as AlterResponse,
    alter_client_quotas_response as altered,
};

use super::failure::Failure;
use super::fields::{distinct, repeated};
use super::request::AdminRequest;
use crate::admin::{self, AdminContext};

/// The entity type of a user.
pub const USER: &str = "user";
/// The entity type of a client id.
pub const CLIENT: &str = "client-id";
/// The entity type of an IP address.
pub const IP: &str = "ip";

impl AdminRequest for AlterRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=1;

    fn items(&self) -> usize {
        self.entries.len()
    }

    fn is_trial(&self) -> bool {
        self.validate_only
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        let twice = repeated(self.entries.iter().map(identity));
        respond(self, |entry| {
            let ops = entry.ops.iter();
            let ops = Vec::from_iter(ops.map(|op| (&*op.key, (!op.remove).then_some(op.value))));
            if twice.contains(&identity(entry)) || !repeated(ops.iter().map(|op| op.0)).is_empty() {
                return Err(Failure::invalid(
                    "A request may name an entity, and each of its keys, only once.",
                ));
            }
            Ok(admin::alter_quota(cx.draft, entity(entry)?, &ops)?)
        })
    }

    fn fail(&self, failure: &Failure) -> AlterResponse {
        respond(self, |_| Err(failure.clone()))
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
            IP => &mut entity.ip,
            kind => {
                return Err(Failure::invalid(format!(
                    "The type of an entity is {USER}, {CLIENT} or {IP}, not {kind:?}."
                )));
            }
        };
        let name = match part.entity_name.as_deref() {
            None => QuotaName::Default,
            Some(name) if part.entity_type.as_str() == IP => QuotaName::parse_ip(name)
                .ok_or_else(|| Failure::invalid(format!("{name:?} is not an IP address.")))?,
            Some(name) => QuotaName::Named(name.into()),
        };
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
            altered::EntityData::default()
                .with_entity_type(kind.clone())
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
