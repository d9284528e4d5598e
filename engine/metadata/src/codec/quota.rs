//! The record of a quota.

use super::record::Change;
use super::{Builder, fb, member};
use crate::{Flow, MetadataRecord, Quota, QuotaEntity, QuotaName};

pub(super) fn put(b: &mut Builder, entity: &QuotaEntity, quota: Quota) -> Change {
    let [user, client] = [&entity.user, &entity.client].map(|name| {
        name.as_ref().map(|name| match name {
            QuotaName::Default => b.create_string(""),
            QuotaName::Named(name) => b.create_string(name),
        })
    });
    member!(
        b,
        Change::QuotaSet,
        QuotaSetArgs {
            user,
            client,
            producer_byte_rate: quota.rate(Flow::Produce).unwrap_or(0),
            consumer_byte_rate: quota.rate(Flow::Fetch).unwrap_or(0),
        }
    )
}

pub(super) fn get(change: fb::QuotaSet) -> MetadataRecord {
    let name = |name| match name {
        "" => QuotaName::Default,
        name => QuotaName::Named(name.into()),
    };
    MetadataRecord::QuotaSet {
        entity: QuotaEntity { user: change.user().map(name), client: change.client().map(name) },
        quota: Quota::default()
            .with(Flow::Produce, change.producer_byte_rate())
            .with(Flow::Fetch, change.consumer_byte_rate()),
    }
}
