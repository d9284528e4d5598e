//! The one way for a simulated thread to wake another.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use skidway_host::{Bell, BellListener};

use crate::thread::WakeQueue;

pub(crate) struct SimNotifier {
    wake_queue: Arc<WakeQueue>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    notified: bool,
    listener: Option<Waker>,
}

impl SimNotifier {
    pub(crate) fn new(wake_queue: Arc<WakeQueue>) -> Self {
        let state = Mutex::default();
        Self { wake_queue, state }
    }
}

impl Bell for SimNotifier {
    fn ring(&self) {
        let mut state = self.state.lock().expect("nothing panicked");
        state.notified = true;
        self.wake_queue.wake(state.listener.take());
    }

    fn listen(self: Arc<Self>) -> Box<dyn BellListener> {
        Box::new(SimNotifierListener(self))
    }
}

struct SimNotifierListener(Arc<SimNotifier>);

impl BellListener for SimNotifierListener {
    fn poll_rung(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock().expect("nothing panicked");
        if std::mem::take(&mut state.notified) {
            return Poll::Ready(());
        }
        state.listener = Some(cx.waker().clone());
        Poll::Pending
    }
}
