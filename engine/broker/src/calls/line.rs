//! A shard's connection to a node that it calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::channel::oneshot;
use skidway_host::Signal;
use skidway_metadata::{BrokerEpoch, BrokerState};
use skidway_peer::Purpose;
use skidway_records::NodeId;

use super::Unanswered;
use crate::shard::Shard;
use crate::wire::{ConnectionError, Wire, until_broken};

/// A shard's lines, by node. A line that breaks fails its calls, and the next call opens another.
#[derive(Default)]
pub(crate) struct Lines(RefCell<BTreeMap<NodeId, Rc<RpcClient>>>);

impl Lines {
    pub(super) fn to(&self, shard: &Rc<Shard>, node: NodeId) -> Rc<RpcClient> {
        let open = || {
            let line = Rc::<RpcClient>::default();
            let (owner, held) = (Rc::clone(shard), Rc::clone(&line));
            shard.host.spawn(async move {
                let Err(cause) = held.carry(&owner, node).await;
                tracing::debug!(%node, %cause, "lost the line to a broker");
                owner.lines.0.borrow_mut().remove(&node);
                held.waiting.take();
            });
            line
        };
        Rc::clone(self.0.borrow_mut().entry(node).or_insert_with(open))
    }
}

#[derive(Default)]
pub(super) struct RpcClient {
    ids: Cell<i32>,
    unsent: RefCell<Vec<Bytes>>,
    waiting: RefCell<BTreeMap<i32, oneshot::Sender<Bytes>>>,
    work: Signal,
}

impl RpcClient {
    pub(super) fn next_id(&self) -> i32 {
        self.ids.replace(self.ids.get().wrapping_add(1))
    }

    pub(super) async fn ask(&self, id: i32, request: Bytes) -> Result<Bytes, Unanswered> {
        let (sender, answer) = oneshot::channel();
        self.waiting.borrow_mut().insert(id, sender);
        self.unsent.borrow_mut().push(request);
        self.work.raise();
        answer.await.or(Err(Unanswered))
    }

    async fn carry(&self, shard: &Shard, node: NodeId) -> Result<Infallible, ConnectionError> {
        let life = live_registration(shard, node).ok_or(ConnectionError::Replaced)?;
        let gone = async {
            let is_gone = || live_registration(shard, node) != Some(life);
            shard.view_changed.until(is_gone).await;
            Err(ConnectionError::Replaced)
        };
        let talk = self.talk(shard, node);
        Err(until_broken(vec![gone.boxed_local(), talk.boxed_local()]).await)
    }

    async fn talk(&self, shard: &Shard, node: NodeId) -> Result<Infallible, ConnectionError> {
        let (wire, _) = Wire::dial(shard, Purpose::Calls, node).await?;
        let send = || (self.unsent.take().into_iter()).for_each(|it| wire.queue(&[], [it]));
        let parts = vec![
            self.hear_answers(&wire).boxed_local(),
            wire.until_outdated(shard).boxed_local(),
            wire.keep_alive(&self.work, Vec::new()).boxed_local(),
            wire.send_until_broken(&self.work, send).boxed_local(),
        ];
        Err(until_broken(parts).await)
    }

    async fn hear_answers(&self, wire: &Wire) -> Result<Infallible, ConnectionError> {
        loop {
            let answer = wire.receive().await?.payload;
            if let Ok(id) = (&answer[..]).try_get_i32()
                && let Some(caller) = self.waiting.borrow_mut().remove(&id)
            {
                // The caller may have stopped waiting.
                let _ = caller.send(answer);
            }
        }
    }
}

fn live_registration(shard: &Shard, node: NodeId) -> Option<BrokerEpoch> {
    let view = shard.view();
    let broker = view.image.broker(node)?;
    (broker.state != BrokerState::Fenced).then_some(broker.epoch)
}
