//! Work that one of a node's threads gives to another.

use std::any::Any;

use futures::FutureExt;
use skidway_host::LocalFuture;

/// Work for another thread, which passes in its own `T`.
pub type Job<T> = Box<dyn FnOnce(T) -> JobResult + Send>;

/// What a [`Job`] gives.
pub type JobResult = LocalFuture<Box<dyn Any + Send>>;

/// Has `send` take `job` to its thread at once, and gives the result its type back.
pub(crate) fn run<T, F>(
    send: impl FnOnce(Job<T>) -> JobResult,
    job: impl FnOnce(T) -> F + Send + 'static,
) -> LocalFuture<F::Output>
where
    F: Future<Output: Send + 'static> + 'static,
{
    let erase = |output: F::Output| Box::new(output) as Box<dyn Any + Send>;
    let result = send(Box::new(move |state| job(state).map(erase).boxed_local()));
    result.map(|output| *output.downcast().expect("it is this job's result")).boxed_local()
}
