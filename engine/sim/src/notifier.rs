//! The one way for a simulated thread to wake another.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use skidway_host::{Notifier, NotifierListener};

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
        Self { wake_queue, state: Mutex::default() }
    }
}

impl Notifier for SimNotifier {
    fn notify(&self) {
        let mut state = self.state.lock().expect("nothing panicked");
        state.notified = true;
        self.wake_queue.wake(state.listener.take());
    }

    fn listen(self: Arc<Self>) -> Box<dyn NotifierListener> {
        Box::new(SimNotifierListener(self))
    }
}

struct SimNotifierListener(Arc<SimNotifier>);

impl NotifierListener for SimNotifierListener {
    fn poll_notified(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state.lock().expect("nothing panicked");
        if std::mem::take(&mut state.notified) {
            return Poll::Ready(());
        }
        state.listener = Some(cx.waker().clone());
        Poll::Pending
    }
}
