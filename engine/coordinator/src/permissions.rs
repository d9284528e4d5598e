//! A member's ACLs as the rules see them, so that it is assigned only topics it may describe.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

/// The ACLs that apply to one client at one moment.
pub trait TopicAcls: Any + Debug + Send + Sync {
    /// Whether the client may describe the topic called `name`.
    fn may_describe(&self, name: &str) -> bool;

    /// Whether `other` is known to give the same answers. Called at each heartbeat.
    fn is_same_as(&self, other: &dyn TopicAcls) -> bool;
}

/// The topics that a member may describe: by default, all. They come with each request, and are not
/// written to the log.
#[derive(Clone, Debug, Default)]
pub struct Permissions(Option<Arc<dyn TopicAcls>>);

impl Permissions {
    /// The permissions of a client to which `acls` apply.
    pub fn limited_by(acls: impl TopicAcls) -> Self {
        Self(Some(Arc::new(acls)))
    }

    pub(crate) fn are_limited(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn may_describe(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|acls| acls.may_describe(name))
    }

    pub(crate) fn are_same_as(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Some(ours), Some(theirs)) => ours.is_same_as(&**theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }
}
