//! The thread that runs Raft and the controller's decisions.
//!
//! A node with a peer port gives it nothing else to do, so that no other work delays a heartbeat.
//! A node without one has nobody to send heartbeats to, and runs Raft on its lifecycle thread.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use futures::channel::oneshot;
use skidway_controller::{Config, ControllerHandle, Hooks, Job, StartError};
use skidway_host::Host;
use skidway_settings::Settings;
use skidway_shard::{NodeState, ShardMail};

pub(super) struct ControllerThread {
    host: Host,
    mail: Rc<ShardMail>,
    handle: OnceCell<Rc<ControllerHandle>>,
    stop: Cell<Option<oneshot::Sender<()>>>,
}

impl ControllerThread {
    /// Its number for mail, which is the last, if the node has it.
    pub(super) fn index(settings: &Settings, node: &NodeState) -> Option<usize> {
        settings.peer_listen.is_some().then_some(node.shards.len() + 1)
    }

    pub(super) async fn run(host: Host, mail: Rc<ShardMail>) {
        let (stop, stopped) = oneshot::channel();
        let thread = Rc::new(Self {
            host: host.clone(),
            mail: Rc::clone(&mail),
            handle: OnceCell::new(),
            stop: Cell::new(Some(stop)),
        });
        host.spawn(mail.deliver(vec![Box::new(thread)]));
        stopped.await.unwrap_or_default();
    }

    /// Starts Raft on the thread at `index`, and gives a handle for the calling thread.
    pub(super) async fn start(
        (host, mail): (&Host, &Rc<ShardMail>),
        index: usize,
        config: Config,
        hooks: impl FnOnce(Host, Rc<ShardMail>) -> Rc<dyn Hooks> + Send + 'static,
    ) -> Result<Rc<ControllerHandle>, StartError> {
        let start = async move |it: Rc<Self>| {
            let hooks = hooks(it.host.clone(), Rc::clone(&it.mail));
            let started = ControllerHandle::start(it.host.clone(), config, hooks).await;
            started.map(|handle| _ = it.handle.set(handle))
        };
        mail.call(index, start).await?;
        let mail = Rc::clone(mail);
        let call = move |job: Job<Rc<ControllerHandle>>| {
            let run = |it: Rc<Self>| job(Rc::clone(it.handle.get().expect("Raft has started")));
            Box::pin(mail.call(index, run)) as _
        };
        Ok(ControllerHandle::attach(host, call).await)
    }

    /// Ends the thread.
    pub(super) fn stop(&self) {
        self.stop.take();
    }
}
