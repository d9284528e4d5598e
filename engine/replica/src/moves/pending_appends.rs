//! Knowing when the appends that have reached a shard are in their logs.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;

/// An append that waits for the append queue, for a coordinator or for its producer's state.
pub struct PendingAppend {
    _generation: Rc<Generation>,
}

/// The appends that came between two calls of [`PendingAppends::until_finished`].
struct Generation {
    /// Kept alive, so that generations end in order.
    next: OnceCell<Rc<Generation>>,
    _on_drop: oneshot::Sender<()>,
}

pub(super) struct PendingAppends {
    /// The generation that new appends join, and what tells of its end.
    current: RefCell<(Rc<Generation>, oneshot::Receiver<()>)>,
}

fn new_generation() -> (Rc<Generation>, oneshot::Receiver<()>) {
    let (sender, ended) = oneshot::channel();
    (Rc::new(Generation { next: OnceCell::new(), _on_drop: sender }), ended)
}

impl Default for PendingAppends {
    fn default() -> Self {
        Self { current: RefCell::new(new_generation()) }
    }
}

impl PendingAppends {
    #[inline]
    pub(super) fn add(&self) -> PendingAppend {
        PendingAppend { _generation: Rc::clone(&self.current.borrow().0) }
    }

    /// Completes once all that were added before this call have been dropped.
    pub(super) fn until_finished(&self) -> impl Future<Output = ()> + use<> {
        let (earlier, ended) = self.current.replace(new_generation());
        earlier.next.get_or_init(|| Rc::clone(&self.current.borrow().0));
        ended.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_waits_for_every_earlier_append_and_for_no_later_one() {
        let appends = PendingAppends::default();
        let early = appends.add();
        let (mut first, mut second) = (appends.until_finished(), appends.until_finished());
        let _late = appends.add();
        let mut finished = || [(&mut first).now_or_never(), (&mut second).now_or_never()];
        assert_eq!(finished(), [None; 2]);
        drop(early);
        assert_eq!(finished(), [Some(()); 2]);
    }
}
