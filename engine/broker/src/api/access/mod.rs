//! What a client may do.
//!
//! A handler sees only what its API's `authorize` left in the request. So nothing that is forbidden
//! reaches a partition, a coordinator or the controller. Produce and Fetch, which have routes of their
//! own, ask the [`Authorizer`] as they go.

mod members;

use std::rc::Rc;

use skidway_metadata::Image;
use skidway_protocol::{ApiRequest, ResponseError, TopicRef};
use skidway_replica::LocalTopic;
use skidway_security::acl::{CLUSTER, Caller, Operation, ResourceType};
use skidway_shard::MetadataView;

use crate::client::Client;
use crate::client::login::is_restricted;
use crate::shard::Shard;

pub(crate) use self::members::{PortableAcls, permissions};

/// What becomes of a request.
pub(crate) enum Authorization<R: ApiRequest> {
    /// The handler's reply is sent as it is.
    Pass,
    /// This is sent, and no handler runs.
    Refuse(R::Response),
    /// The handler answers what is left. This then adds the refusals, and hides what must be.
    Amend(Amendment<R::Response>),
}

type Amendment<T> = Box<dyn FnOnce(&mut T)>;

impl<R: ApiRequest> Authorization<R> {
    pub(super) fn amend(amendment: impl FnOnce(&mut R::Response) + 'static) -> Self {
        Self::Amend(Box::new(amendment))
    }

    /// Makes the handler's reply the client's.
    pub(super) fn finish(self, mut response: R::Response) -> R::Response {
        if let Self::Amend(amend) = self {
            amend(&mut response);
        }
        response
    }

    /// For a request that is allowed or refused as a whole. `refusal` is given the error code.
    pub(super) fn whole(
        allowed: Result<(), ResponseError>,
        refusal: impl FnOnce(i16) -> R::Response,
    ) -> Self {
        allowed.map_or_else(|error| Self::Refuse(refusal(error.code())), |()| Self::Pass)
    }
}

/// Something that ACLs protect.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

impl<'a> Resource<'a> {
    fn in_acls(self) -> (ResourceType, &'a str) {
        match self {
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Self::Cluster => (ResourceType::Cluster, CLUSTER),
        }
    }

    /// What a client is told that may not do something to it.
    pub(super) fn denial(self) -> ResponseError {
        match self {
            Self::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Self::Group(_) => ResponseError::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ResponseError::TransactionalIdAuthorizationFailed,
            Self::Cluster => ResponseError::ClusterAuthorizationFailed,
        }
    }
}

pub(super) const TOPIC_DENIED: i16 = 29;
pub(super) const GROUP_DENIED: i16 = 30;

/// The ACLs as they bind one client when its request starts.
#[derive(Clone)]
pub(crate) struct Authorizer {
    pub(super) shard: Rc<Shard>,
    view: Rc<MetadataView>,
    caller: Caller,
}

impl Authorizer {
    /// There is none if the client may do everything: no authorizer is set, or it is a super user.
    #[inline]
    pub(crate) fn of(shard: &Rc<Shard>, client: &Client) -> Option<Self> {
        let caller = client.login.borrow().restricted()?.clone();
        Some(Self { shard: Rc::clone(shard), view: shard.env.view(), caller })
    }

    /// As [`Authorizer::of`], for a user who has logged in elsewhere than on a connection.
    pub(crate) fn of_caller(shard: &Rc<Shard>, caller: Caller) -> Option<Self> {
        is_restricted(&shard.env.settings, &caller.principal).then(|| Self {
            shard: Rc::clone(shard),
            view: shard.env.view(),
            caller,
        })
    }

    pub(super) fn image(&self) -> &Image {
        &self.view.image
    }

    /// The ACLs as they are now, if they have changed since the request started.
    pub(super) fn if_changed(&self) -> Option<Self> {
        let view = self.shard.env.view();
        let has_changed = view.image.acls().changed_since(self.image().acls());
        has_changed.then(|| Self { view, ..self.clone() })
    }

    /// For what the client did not name, or has another way to: a no leaves no trace.
    pub(crate) fn allows(&self, operation: Operation, resource: Resource) -> bool {
        let (kind, name) = resource.in_acls();
        let authorization = self.image().acls().decision(&self.caller, operation, kind, name);
        authorization.unwrap_or(self.shard.env.settings.allow_without_acls)
    }

    /// For what the client asked to do: a refusal is counted and logged.
    pub(crate) fn check(
        &self,
        operation: Operation,
        resource: Resource,
    ) -> Result<(), ResponseError> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        self.shard.env.metrics().denied_operations.add(1);
        if self.shard.env.log_rate_limit.has_room(self.shard.env.host.now()) {
            let (Caller { principal, ip }, (kind, name)) = (&self.caller, resource.in_acls());
            let name = &name[..name.floor_char_boundary(256)];
            tracing::info!("{principal} at {ip} is denied {operation:?} on {kind:?} {name:?}");
        }
        Err(resource.denial())
    }

    /// Takes out the `items` to whose resource the client may not do `operation`, and gives them.
    pub(super) fn remove_denied<T>(
        &self,
        items: &mut Vec<T>,
        operation: Operation,
        resource: impl Fn(&T) -> Resource<'_>,
    ) -> Vec<T> {
        let is_denied = |item: &mut T| self.check(operation, resource(item)).is_err();
        items.extract_if(.., is_denied).collect()
    }

    /// Narrows a field of authorized operations, unless it says that nobody asked.
    pub(super) fn filter_operations(&self, operations: &mut i32, resource: Resource) {
        for &operation in Operation::ALL {
            let bit = 1 << operation as i8;
            if *operations & bit != 0 && !self.allows(operation, resource) {
                *operations &= !bit;
            }
        }
    }

    pub(super) fn may_write_some_topic(&self) -> bool {
        let (acls, write) = (self.image().acls(), Operation::Write);
        // No topic has this name, so it stands for those that no ACL singles out.
        self.allows(write, Resource::Topic("\0"))
            || acls.allow_any(&self.caller, write, ResourceType::Topic)
    }
}

/// The topic that a Produce or a Fetch names. A client without the permission doesn't learn whether
/// a name exists.
#[inline]
pub(super) fn find_topic(
    shard: &Shard,
    access: Option<&Authorizer>,
    operation: Operation,
    topic: &TopicRef,
) -> Result<Rc<LocalTopic>, ResponseError> {
    let found = shard.replicas.topics.find(topic);
    if let Some(access) = access {
        let name = match topic {
            TopicRef::Name(name) => name,
            TopicRef::Id(_) => &found.as_ref().map_err(|&error| error)?.name,
        };
        access.check(operation, Resource::Topic(name))?;
    }
    found
}
