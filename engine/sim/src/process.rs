//! One run of a program on a machine. Whatever it does after its death has no effect.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::thread::Thread;
use crate::world::World;

#[derive(Default)]
pub(crate) struct Process {
    id: u64,
    alive: Cell<bool>,
    paused: Cell<bool>,
    threads: RefCell<Vec<Rc<Thread>>>,
}

impl Process {
    pub(crate) fn new(world: &World) -> Self {
        Self { id: world.random(), alive: Cell::new(true), ..Self::default() }
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.alive.get()
    }

    pub(crate) fn running_threads(&self) -> usize {
        let threads = self.threads.borrow();
        threads.iter().filter(|thread| !thread.has_ended()).count()
    }

    pub(crate) fn start_thread(&self, name: String, world: &World) -> Rc<Thread> {
        let thread = world.scheduler.start_thread(name, self.id);
        thread.set_paused(self.paused.get(), world);
        self.threads.borrow_mut().push(Rc::clone(&thread));
        thread
    }

    pub(crate) fn set_paused(&self, paused: bool, world: &World) {
        self.paused.set(paused);
        for thread in self.threads.borrow().iter() {
            thread.set_paused(paused, world);
        }
    }

    pub(crate) fn kill(&self, world: &World) {
        self.alive.set(false);
        for thread in self.threads.take() {
            world.scheduler.end_thread(&thread);
        }
        world.scheduler.drop_ended_tasks();
    }
}
