//! The same clients for programs without an async runtime. Each owns a thread that does its I/O.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

pub use crate::admin::blocking::Admin;
pub use crate::consumer::blocking::Consumer;
pub use crate::producer::blocking::Producer;

/// Declares methods that call the async `$client` in `self.$field`, with `$wait` around each call.
macro_rules! forward {
    ($client:ident, $field:tt, $wait:path: $(fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`crate::", stringify!($client), "::", stringify!($name), "`].")]
        pub fn $name(&self, $($arg: $type),*) -> $output {
            $wait(self.$field.$name($($arg),*))
        }
    )*};
}
pub(crate) use forward;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

thread_local! {
    static UNPARK: Waker = unpark_this_thread();
}

fn unpark_this_thread() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

/// Parks this thread until `future` is done.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    // The thread's locals may be gone already, if one of them holds a client.
    let waker = UNPARK.try_with(Waker::clone).unwrap_or_else(|_| unpark_this_thread());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
