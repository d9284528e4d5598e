//! Creating, growing and deleting topics.

use std::sync::Arc;

use skidway_metadata::{
    AssignedBy, ConfigResource, Configs, FormatVersion, Image, MetadataRecord, Nodes, Partition,
    Topic,
};
use skidway_protocol::ResponseError::{
    InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequest,
    InvalidTopicException, PolicyViolation, TopicAlreadyExists, TopicDeletionDisabled,
    UnknownTopicId,
};
use skidway_records::{NodeId, PartitionId, TopicId};

use super::recovery::is_lost_in_recovery;
use super::replicas::check_assignment;
use super::{AdminContext, AdminResult, Because, configs};
use crate::Controller;
use crate::rules::{Defaults, ReplicaPlacer};

/// The most partitions that a cluster holds.
pub const MAX_PARTITIONS: usize = 100_000;
/// The most partitions that one request creates.
pub const MAX_NEW_PARTITIONS: usize = 10_000;
/// The replicas that a topic grows to when nobody states a number.
pub(crate) const AUTOMATIC_REPLICAS: usize = 3;

/// The replicas that a topic gets if neither it nor a setting gives their number.
pub fn automatic_replicas(image: &Image) -> usize {
    image.uncordoned_brokers().count().clamp(1, AUTOMATIC_REPLICAS)
}

const MAX_NAME_LENGTH: usize = 249;

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its partitions and replicas.
    pub layout: Layout,
    /// Its own configs.
    pub configs: Configs,
}

/// How a new topic is laid out.
#[derive(Clone, Debug)]
pub enum Layout {
    /// The controller places it. `None` stands for the default.
    Counted {
        /// How many partitions.
        partitions: Option<i32>,
        /// How many replicas each has.
        replicas: Option<i16>,
    },
    /// The replicas of each partition, in order.
    Assigned(Vec<Nodes>),
}

/// Checks that a topic may have this name.
pub fn check_topic_name(name: &str) -> AdminResult {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let shown =
        || name.chars().take(2 * MAX_NAME_LENGTH).flat_map(char::escape_debug).collect::<String>();
    let fault = match name {
        "" => "the empty string is not allowed".into(),
        "." | ".." => format!("'{name}' is not allowed"),
        _ if name.chars().count() > MAX_NAME_LENGTH => format!(
            "the length of '{}' is longer than the max allowed length {MAX_NAME_LENGTH}",
            shown()
        ),
        _ if !name.chars().all(is_legal) => format!(
            "'{}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'",
            shown()
        ),
        _ => return Ok(()),
    };
    Err(InvalidTopicException.because(format!("Topic name is invalid: {fault}")))
}

/// Creates a topic.
pub fn create_topic(cx: &mut AdminContext, topic: NewTopic) -> AdminResult<TopicId> {
    let image = cx.draft.image();
    check_name_is_free(image, topic.name)?;
    let id = draw_id(&mut cx.controller.rng, image);
    let configs = configs::changes(cx.draft.image(), ConfigResource::Topic(id), &topic.configs)?;
    let is_assigned = matches!(topic.layout, Layout::Assigned(_));
    let (assignments, grows) = match topic.layout {
        Layout::Assigned(assignments) => {
            check_assignments(image, &assignments, None)?;
            (assignments, false)
        }
        Layout::Counted { partitions, replicas } => {
            let settings = &cx.controller.settings;
            if replicas.is_some_and(|count| count <= 0) {
                let message =
                    "Replication factor must be larger than 0, or -1 to use the default value.";
                return Err(InvalidReplicationFactor.because(message));
            }
            let partitions = partitions.unwrap_or(settings.num_partitions);
            if partitions <= 0 {
                let message = "Number of partitions was set to an invalid non-positive value.";
                return Err(InvalidPartitions.because(message));
            }
            let (partitions, replicas) = (partitions as usize, replicas.map(|it| it as usize));
            // A default of 1 is common, and is not meant for the brokers' own topics.
            let default = settings.default_replication_factor;
            let stated = replicas.or(default.filter(|_| !Topic::is_internal_name(topic.name)));
            let replicas = stated.unwrap_or_else(|| automatic_replicas(image));
            let placed = place(cx.controller, image, None, &topic.configs, partitions, replicas)?;
            (placed, stated.is_none())
        }
    };
    cx.draft.push(MetadataRecord::TopicCreated { id, name: topic.name.into() });
    configs.into_iter().for_each(|record| cx.draft.push(record));
    push_partitions(cx, id, grows, assignments, is_assigned);
    Ok(id)
}

/// Raises a topic's partitions to `total`, with the given replicas for the new ones if there are any.
pub fn add_partitions(
    cx: &mut AdminContext,
    id: TopicId,
    total: i32,
    assignments: Option<Vec<Nodes>>,
) -> AdminResult {
    let image = cx.draft.image();
    let topic = find(image, id)?;
    let (name, present) = (&topic.name, topic.partitions.len());
    let more = match usize::try_from(total).ok().and_then(|it| it.checked_sub(present)) {
        Some(0) => Err(format!("Topic already has {present} partition(s).")),
        // Groups go by a hash modulo this number, and would be looked for where they are not.
        Some(_) if topic.is_internal() => Err(format!("The partitions of {name} are fixed.")),
        Some(more) => Ok(more),
        None => Err(format!(
            "The topic {name} currently has {present} partition(s); {total} would not be an increase."
        )),
    };
    let more = more.map_err(|message| InvalidPartitions.because(message))?;
    let replicas = topic.partitions.first().map_or(1, |it| it.target().len());
    let is_assigned = assignments.is_some();
    let assignments = match assignments {
        Some(given) if given.len() != more => {
            return Err(InvalidReplicaAssignment.because(format!(
                "Attempted to add {more} additional partition(s), but only {} assignment(s) were \
                 specified.",
                given.len()
            )));
        }
        Some(given) => check_assignments(image, &given, Some(replicas)).map(|()| given)?,
        None => place(cx.controller, image, Some(topic), &topic.configs, more, replicas)?,
    };
    let grows = topic.grows;
    push_partitions(cx, id, grows, assignments, is_assigned);
    Ok(())
}

/// Deletes a topic.
pub fn delete_topic(cx: &mut AdminContext, id: TopicId) -> AdminResult {
    if !cx.controller.settings.delete_topics {
        return Err(TopicDeletionDisabled.because("Topic deletion is disabled."));
    }
    find(cx.draft.image(), id)?;
    cx.draft.push(MetadataRecord::TopicDeleted(id));
    Ok(())
}

fn find(image: &Image, id: TopicId) -> AdminResult<&Topic> {
    let unknown = || UnknownTopicId.because("This server does not host this topic ID.");
    image.topic(id).map(AsRef::as_ref).ok_or_else(unknown)
}

fn check_name_is_free(image: &Image, name: &str) -> AdminResult {
    if name == Topic::METADATA_LOG {
        let message = format!("Creation of internal topic {name} is prohibited.");
        return Err(InvalidRequest.because(message));
    }
    check_topic_name(name)?;
    let Some(other) = image.topic_named_like(name).map(|topic| &*topic.name) else {
        return Ok(());
    };
    if other == name {
        return Err(TopicAlreadyExists.because(format!("Topic '{name}' already exists.")));
    }
    let message = format!("Topic '{name}' collides with existing topic: {other}");
    Err(InvalidTopicException.because(message))
}

fn draw_id(rng: &mut fastrand::Rng, image: &Image) -> TopicId {
    loop {
        let bytes = rng.u128(..).to_be_bytes();
        let id = TopicId(uuid::Builder::from_random_bytes(bytes).into_uuid());
        // A command line would take an id that starts with a dash for an option.
        if image.topic(id).is_none() && !image.was_deleted(id) && !id.to_string().starts_with('-') {
            return id;
        }
    }
}

fn check_room(image: &Image, more: usize) -> AdminResult {
    if more > MAX_NEW_PARTITIONS {
        return Err(PolicyViolation.because("Excessively large number of partitions per request."));
    }
    if image.partition_count() + more > MAX_PARTITIONS {
        let message = format!("A cluster holds at most {MAX_PARTITIONS} partitions.");
        return Err(PolicyViolation.because(message));
    }
    Ok(())
}

fn check_assignments(
    image: &Image,
    assignments: &[Nodes],
    mut expected: Option<usize>,
) -> AdminResult {
    check_room(image, assignments.len())?;
    if assignments.is_empty() {
        return Err(InvalidPartitions.because("A topic needs at least one partition."));
    }
    for replicas in assignments {
        check_assignment(image, replicas, &[])?;
        let (found, expected) = (replicas.len(), *expected.get_or_insert(replicas.len()));
        if found != expected {
            return Err(InvalidReplicaAssignment.because(format!(
                "The manual partition assignment includes a partition with {found} replica(s), but \
                 this is not consistent with previous partitions, which have {expected} replica(s)."
            )));
        }
        if !replicas.iter().any(|&node| image.is_active(node)) {
            return Err(InvalidReplicaAssignment.because(
                "All brokers specified in the manual partition assignment for a partition are \
                 fenced or in controlled shutdown.",
            ));
        }
    }
    Ok(())
}

fn place(
    controller: &mut Controller,
    image: &Image,
    topic: Option<&Topic>,
    configs: &Configs,
    partitions: usize,
    replicas: usize,
) -> AdminResult<Vec<Nodes>> {
    check_room(image, partitions)?;
    let usable = image.uncordoned_brokers().count();
    let (or_all, or_some) = if usable < image.brokers().count() {
        (
            ", or have all their log directories cordoned",
            " or some brokers have all their log directories cordoned",
        )
    } else {
        ("", "")
    };
    let obstacle = if !image.uncordoned_brokers().any(|broker| image.is_active(broker.id)) {
        format!("All brokers are currently fenced{or_all}.")
    } else if replicas > usable {
        format!(
            "The target replication factor of {replicas} cannot be reached because only \
             {usable} broker(s) are registered{or_some}."
        )
    } else {
        let rules = Defaults::new(&controller.settings, image).for_configs(configs);
        let min_isr = rules.min_isr(replicas).into();
        let mut placement = ReplicaPlacer::new(image, topic, &mut controller.rng);
        return Ok((0..partitions).map(|_| placement.partition(replicas, min_isr)).collect());
    };
    let message = format!("Unable to replicate the partition {replicas} time(s): {obstacle}");
    Err(InvalidReplicationFactor.because(message))
}

fn push_partitions(
    cx: &mut AdminContext,
    id: TopicId,
    grows: bool,
    assignments: Vec<Nodes>,
    is_assigned: bool,
) {
    let Some(topic) = cx.draft.image().topic(id) else {
        return;
    };
    let rules = Defaults::new(&cx.controller.settings, cx.draft.image()).for_topic(topic);
    let first = topic.partitions.len() as i32;
    let assigned_by = if cx.draft.image().format() < FormatVersion::V2 {
        AssignedBy::Unknown
    } else if is_assigned {
        AssignedBy::Operator
    } else {
        AssignedBy::Controller
    };
    cx.draft.push(MetadataRecord::TopicChanged {
        id,
        grows,
        has_cached_writes: topic.has_cached_writes || rules.write_caching,
    });
    for (index, replicas) in (first..).zip(assignments) {
        let is_active = |node: &NodeId| cx.draft.image().is_active(*node);
        let isr: Nodes = replicas.iter().copied().filter(is_active).collect();
        // They are built once their brokers are back, like those of the topics that were recovered.
        let is_lost = |node: &NodeId| is_lost_in_recovery(cx.draft.image(), *node);
        let adding: Nodes = replicas.iter().copied().filter(is_lost).collect();
        let partition = Arc::new(Partition {
            leader: isr.first().copied(),
            min_isr: rules.min_isr(replicas.len() - adding.len()),
            adding,
            replicas,
            isr,
            assigned_by,
            ..Partition::default()
        });
        let id = PartitionId { topic: id, index };
        cx.draft.push(MetadataRecord::PartitionSet { id, partition });
    }
}
