//! Ctrl-C, for the commands that have something to tidy up.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::sync::Arc;
use std::thread;

use futures::future::{Either, select};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tokio::sync::SetOnce;

use crate::failure::{Failure, FailureKind, Result};

/// Catches the first signal to stop. A second ends the process at once.
pub(crate) struct Interrupt(Arc<SetOnce<()>>);

impl Interrupt {
    pub(crate) fn catch() -> Result<Self> {
        let failed = |error| Failure::failed(format!("cannot wait for signals: {error}"));
        let mut stops = vec![SIGINT, SIGTERM];
        // Closing the terminal would leave work half done. Without a terminal, SIGHUP is left
        // alone, so that `nohup` still works.
        stops.extend(io::stderr().is_terminal().then_some(SIGHUP));
        let mut signals = Signals::new(stops).map_err(failed)?;
        let heard = Arc::new(SetOnce::new());
        let interrupt = Self(Arc::clone(&heard));
        let listen = move || {
            for signal in &mut signals {
                if heard.set(()).is_err() {
                    let _ = emulate_default_handler(signal);
                }
            }
        };
        thread::Builder::new().spawn(listen).map_err(failed)?;
        Ok(interrupt)
    }

    /// The outcome of `work`, unless a signal comes first.
    pub(crate) async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match select(pin!(self.0.wait()), pin!(work)).await {
            Either::Left(_) => Err(Failure::new(FailureKind::Interrupted, "interrupted")),
            Either::Right((outcome, _)) => outcome,
        }
    }
}
