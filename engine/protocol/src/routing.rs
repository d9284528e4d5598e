//! The fields by which Produce and Fetch name topics and redirect clients.

use bytes::BufMut;

use crate::fields::Writer;
use crate::{StrBytes, Uuid};

/// How a message names a topic: by id from version 13 of both Produce and Fetch, else by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicRef {
    /// By name.
    Name(StrBytes),
    /// By id.
    Id(Uuid),
}

impl TopicRef {
    /// The first version that uses ids.
    pub const IDS_SINCE: i16 = 13;

    #[inline]
    pub(crate) fn write(&self, writer: &mut Writer<'_>, version: i16) {
        let is_id = matches!(self, Self::Id(_));
        assert_eq!(is_id, version >= Self::IDS_SINCE, "v{version} of {self:?}");
        match self {
            Self::Name(name) => writer.string(Some(name)),
            Self::Id(id) => writer.out.extend_from_slice(id.as_bytes()),
        }
    }
}

/// Tells a client that asked the wrong broker who leads the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CurrentLeader {
    /// The leader's node id.
    pub id: i32,
    /// Its leader epoch.
    pub epoch: i32,
}

impl CurrentLeader {
    pub(crate) fn write(self, writer: &mut Writer<'_>) {
        writer.out.put_i32(self.id);
        writer.out.put_i32(self.epoch);
        writer.no_tags();
    }
}

/// Where to find a [`CurrentLeader`], which saves the client a Metadata request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The broker's node id.
    pub id: i32,
    /// Its advertised host.
    pub host: String,
    /// Its advertised port.
    pub port: u16,
    /// Its rack.
    pub rack: Option<String>,
}

impl Endpoint {
    /// Ends a response, with `endpoints` as its tagged field if there are any.
    #[inline]
    pub(crate) fn write_tag(endpoints: &[Self], writer: &mut Writer<'_>) {
        if endpoints.is_empty() {
            return writer.no_tags();
        }
        writer.varint(1);
        writer.tag(0, |field| {
            field.length(Some(endpoints.len()));
            for endpoint in endpoints {
                field.out.put_i32(endpoint.id);
                field.string(Some(&endpoint.host));
                field.out.put_i32(endpoint.port.into());
                field.string(endpoint.rack.as_deref());
                field.no_tags();
            }
        });
    }
}
