//! The record that sets a quota.

use super::record::Change;
use super::{Builder, fb, member};
use crate::{DecodeError, FormatVersion, MetadataRecord, Quota, QuotaEntity, QuotaName, QuotaType};

pub(super) fn put_quota(b: &mut Builder, entity: &QuotaEntity, quota: Quota) -> Change {
    let [user, client, ip] = [&entity.user, &entity.client, &entity.ip].map(|name| {
        name.as_ref().map(|name| match name {
            QuotaName::Default => b.create_string(""),
            QuotaName::Named(name) => b.create_string(name),
        })
    });
    let rate = |quota_type| quota.rate(quota_type).unwrap_or(0.0);
    let args = fb::QuotaSetArgs {
        user,
        client,
        producer_byte_rate: rate(QuotaType::Produce) as u64,
        consumer_byte_rate: rate(QuotaType::Fetch) as u64,
        ip,
        request_percentage: rate(QuotaType::Request),
        controller_mutation_rate: rate(QuotaType::Mutation),
        connection_creation_rate: rate(QuotaType::Connection) as u32,
    };
    member!(b, Change::QuotaSet, args)
}

pub(super) fn get_quota(
    change: fb::QuotaSet,
    format: FormatVersion,
) -> Result<MetadataRecord, DecodeError> {
    let [user, client, ip] = [change.user(), change.client(), change.ip()].map(|name| {
        name.map(|name| match name {
            "" => QuotaName::Default,
            name => QuotaName::Named(name.into()),
        })
    });
    let quota = Quota::default()
        .with(QuotaType::Produce, change.producer_byte_rate() as f64)
        .with(QuotaType::Fetch, change.consumer_byte_rate() as f64)
        .with(QuotaType::Request, change.request_percentage())
        .with(QuotaType::Mutation, change.controller_mutation_rate())
        .with(QuotaType::Connection, change.connection_creation_rate().into());
    let is_too_new = |it: QuotaType| quota.rate(it).is_some() && it.since() > format;
    let allows_ip = format >= FormatVersion::V2 && user.is_none() && client.is_none();
    if QuotaType::ALL.into_iter().any(is_too_new) || ip.is_some() && !allows_ip {
        return Err(DecodeError::Invalid("quota"));
    }
    Ok(MetadataRecord::QuotaSet { entity: QuotaEntity { user, client, ip }, quota })
}
