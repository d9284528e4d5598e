//! The life of a shard's thread.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_replica::{Reachability, inspect};
use skidway_shard::ShardEnv;

use super::lifecycle::BrokerLifecycle;
use crate::client::accounts::Accounts;
use crate::shard::Shard;

const INSPECTION_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn run(env: Rc<ShardEnv>, accounts: Arc<Accounts>) {
    let Some((dirs, messages)) = env.mail.started().await else {
        return;
    };
    let shard = Shard::start(Rc::clone(&env), &dirs, accounts);
    let mut recipients = shard.replicas.recipients();
    recipients.push(Box::new(Rc::clone(&shard.coordinators)));
    recipients.push(Box::new(Rc::clone(&shard)));
    env.host.spawn(Rc::clone(&env.mail).deliver(recipients, messages));
    env.host.spawn(keep_inspecting(Rc::clone(&shard)));
    shard.stopped().await;
}

async fn keep_inspecting(shard: Rc<Shard>) {
    let (env, mut reported) = (&shard.env, Reachability::default());
    let interval = INSPECTION_INTERVAL.min(env.settings.replica_lag_time_max / 2);
    loop {
        let (index, found) = (env.index, inspect(&shard.replicas, interval));
        if std::mem::replace(&mut reported, found.clone()) != found {
            let report = move |it: &Rc<BrokerLifecycle>| it.on_reachability(index, found);
            env.mail.tell(env.node.controller_thread(), report);
        }
        shard.coordinators.inspect();
        env.metrics().request_memory_bytes.set(shard.request_memory.used() as u64);
        env.host.sleep(interval).await;
    }
}
