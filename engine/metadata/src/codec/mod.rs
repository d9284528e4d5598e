//! Metadata records and controller requests as FlatBuffers.

mod quota;
mod record;
mod request;
mod security;
mod usage;

use flatbuffers::{FlatBufferBuilder, WIPOffset};
use skidway_records::{PartitionId, TopicId};
use skidway_settings::CordonedDirs;
use uuid::Uuid;

pub use record::{decode_entry, encode_entry};

use crate::{BrokerState, DecodeError, DirectoryId, Endpoint, FormatVersion, Incarnation, Profile};

crate::schema!("metadata");

type Builder = FlatBufferBuilder<'static>;

/// Builds a table from `$args` and gives it as a member of the union `$union`.
macro_rules! member {
    ($builder:ident, $union:ident::$table:ident, $args:expr) => {
        (fb::$union::$table, fb::$table::create($builder, &$args).as_union_value())
    };
}
use member;

fn finish<T>(builder: &mut Builder, root: WIPOffset<T>) -> Vec<u8> {
    builder.finish_minimal(root);
    builder.finished_data().to_vec()
}

fn put_id(id: Uuid) -> fb::Id {
    let (high, low) = id.as_u64_pair();
    fb::Id::new(high, low)
}

fn get_id(id: &fb::Id) -> Uuid {
    Uuid::from_u64_pair(id.high(), id.low())
}

fn put_partition_id(id: PartitionId) -> fb::PartitionId {
    fb::PartitionId::new(&put_id(id.topic.0), id.index)
}

fn get_partition_id(id: &fb::PartitionId) -> PartitionId {
    PartitionId { topic: TopicId(get_id(id.topic())), index: id.index() }
}

fn put_state(state: BrokerState) -> fb::BrokerState {
    match state {
        BrokerState::Fenced => fb::BrokerState::Fenced,
        BrokerState::Active => fb::BrokerState::Active,
        BrokerState::ShuttingDown => fb::BrokerState::ShuttingDown,
    }
}

fn get_state(state: fb::BrokerState) -> Result<BrokerState, DecodeError> {
    match state {
        fb::BrokerState::Fenced => Ok(BrokerState::Fenced),
        fb::BrokerState::Active => Ok(BrokerState::Active),
        fb::BrokerState::ShuttingDown => Ok(BrokerState::ShuttingDown),
        _ => Err(DecodeError::Invalid("broker state")),
    }
}

fn put_profile(builder: &mut Builder, profile: &Profile) -> WIPOffset<fb::Profile<'static>> {
    let listeners = Vec::from_iter(profile.listeners.iter().map(|(name, endpoint)| {
        let args = fb::ListenerArgs {
            name: Some(builder.create_string(name)),
            host: Some(builder.create_string(&endpoint.host)),
            port: endpoint.port,
        };
        fb::Listener::create(builder, &args)
    }));
    let Profile { log_dirs, cordoned_dirs, .. } = profile;
    let log_dirs = Vec::from_iter(log_dirs.iter().map(|it| builder.create_string(it)));
    let args = fb::ProfileArgs {
        incarnation: Some(&put_id(profile.incarnation.0)),
        directory: Some(&put_id(profile.directory.0)),
        listeners: Some(builder.create_vector(&listeners)),
        peer_address: Some(builder.create_string(&profile.peer)),
        rack: profile.rack.as_ref().map(|r| builder.create_string(r)),
        oldest_format: profile.formats.start().0,
        newest_format: profile.formats.end().0,
        min_isr: profile.min_isr,
        write_caching: profile.write_caching,
        release: profile.release.as_ref().map(|it| builder.create_string(it)),
        log_dirs: (!log_dirs.is_empty()).then(|| builder.create_vector(&log_dirs)),
        cordoned_dirs: (!cordoned_dirs.is_empty())
            .then(|| builder.create_string(&cordoned_dirs.to_string())),
    };
    fb::Profile::create(builder, &args)
}

fn get_profile(profile: fb::Profile) -> Profile {
    let listener = |it: fb::Listener| {
        let (host, port) = (it.host().into(), it.port());
        (it.name().into(), Endpoint { host, port })
    };
    Profile {
        incarnation: Incarnation(get_id(profile.incarnation())),
        directory: DirectoryId(get_id(profile.directory())),
        listeners: profile.listeners().iter().map(listener).collect(),
        peer: profile.peer_address().into(),
        rack: profile.rack().map(Into::into),
        formats: FormatVersion(profile.oldest_format())..=FormatVersion(profile.newest_format()),
        min_isr: profile.min_isr(),
        write_caching: profile.write_caching(),
        release: profile.release().map(Into::into),
        log_dirs: profile.log_dirs().into_iter().flatten().map(Into::into).collect(),
        cordoned_dirs: CordonedDirs::parse(profile.cordoned_dirs().unwrap_or_default()),
    }
}
