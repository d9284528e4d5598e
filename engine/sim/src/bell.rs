//! The one way for a simulated thread to wake another.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use skidway_host::{Bell, BellListener};

use crate::thread::Switchboard;

pub(crate) struct SimBell {
    switchboard: Arc<Switchboard>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rung: bool,
    listener: Option<Waker>,
}

impl SimBell {
    pub(crate) fn new(switchboard: Arc<Switchboard>) -> Self {
        let state = Mutex::default();
        Self { switchboard, state }
    }
}

impl Bell for SimBell {
    fn ring(&self) {
        let mut state = self.state.lock().expect("nothing panicked");
        state.rung = true;
        self.switchboard.wake(state.listener.take());
    }

    fn listen(self: Arc<Self>) -> Box<dyn BellListener> {
        Box::new(Ear(self))
    }
}

struct Ear(Arc<SimBell>);

impl BellListener for Ear {
    fn poll_rung(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock().expect("nothing panicked");
        if std::mem::take(&mut state.rung) {
            return Poll::Ready(());
        }
        state.listener = Some(cx.waker().clone());
        Poll::Pending
    }
}
