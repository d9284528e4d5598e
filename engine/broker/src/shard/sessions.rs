//! Closing the connections of a user that has been deleted.
//!
//! A connection never looks for that itself. When the users change, the shard ends the logins that
//! have lost theirs, and wakes those connections.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

use skidway_metadata::Image;
use slab::Slab;

use crate::client::Client;
use crate::shard::Shard;

/// A shard's connections to listeners with SASL.
#[derive(Default)]
pub(crate) struct SaslSessions(RefCell<Slab<(Rc<Client>, Waker)>>);

/// A connection is among the [`SaslSessions`] until this is dropped.
pub(crate) struct SaslSession {
    shard: Rc<Shard>,
    key: usize,
}

impl SaslSessions {
    pub(crate) fn follow(&self, earlier: &Image, image: &Image) {
        if !image.users_changed_since(earlier) {
            return;
        }
        for (_, (client, waker)) in self.0.borrow().iter() {
            if client.login.borrow_mut().end_if_deleted(image) {
                waker.wake_by_ref();
            }
        }
    }
}

impl SaslSession {
    /// `waker` is that of the connection's task.
    pub(crate) fn begin(shard: &Rc<Shard>, client: &Rc<Client>, waker: &Waker) -> Option<Self> {
        let mut login = client.login.borrow_mut();
        login.listener.sasl.as_ref()?;
        // Its user may have been deleted while it was moving here from another shard.
        login.end_if_deleted(&shard.env.view().image);
        let entry = (Rc::clone(client), waker.clone());
        Some(Self { key: shard.sessions.0.borrow_mut().insert(entry), shard: Rc::clone(shard) })
    }
}

impl Drop for SaslSession {
    fn drop(&mut self) {
        self.shard.sessions.0.borrow_mut().remove(self.key);
    }
}
