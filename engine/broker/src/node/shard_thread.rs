//! The life of a shard's thread.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_replica::{Reachability, inspect};
use skidway_shard::ShardEnv;
use skidway_storage::DataDirs;

use super::lifecycle::BrokerLifecycle;
use crate::shard::{Shard, SharedByShards};

const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

/// A shard's thread. Until [`ShardThread::start`], mail can reach only this and its [`ShardEnv`].
pub(super) struct ShardThread {
    env: Rc<ShardEnv>,
    shared: Arc<SharedByShards>,
    stop: Cell<Option<oneshot::Sender<()>>>,
}

impl ShardThread {
    pub(super) async fn run(env: Rc<ShardEnv>, shared: Arc<SharedByShards>) {
        let (stop, stopped) = oneshot::channel();
        let thread = Rc::new(Self { env: Rc::clone(&env), shared, stop: Cell::new(Some(stop)) });
        let mail = Rc::clone(&env.mail);
        env.host.spawn(mail.deliver(vec![Box::new(thread), Box::new(Rc::clone(&env))]));
        stopped.await.unwrap_or_default();
    }

    /// Starts the shard on the recovered data directories.
    pub(super) fn start(&self, dirs: &DataDirs) {
        let shard = Shard::start(Rc::clone(&self.env), dirs, &self.shared);
        self.env.mail.add_recipients(shard.recipients());
        self.env.host.spawn(keep_inspecting(shard));
    }

    /// Ends the thread.
    pub(super) fn stop(&self) {
        self.stop.take();
    }
}

async fn keep_inspecting(shard: Rc<Shard>) {
    let (env, mut reported) = (&shard.env, Reachability::default());
    let interval = INSPECTION_INTERVAL.min(env.settings.replica_lag_time_max / 2);
    loop {
        let (index, found) = (env.index, inspect(&shard.replicas, interval));
        if std::mem::replace(&mut reported, found.clone()) != found {
            let report = move |it: &Rc<BrokerLifecycle>| it.on_reachability(index, found);
            env.mail.tell(env.node.lifecycle_thread(), report);
        }
        shard.inspect();
        env.inspect_codecs();
        env.host.sleep(interval).await;
    }
}
