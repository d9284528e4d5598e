//! The command line.

use clap::Parser;

use crate::serve::ServeArguments;

#[derive(Debug, Parser)]
#[command(name = "skidway", version, about, long_about = None)]
pub(crate) enum Command {
    /// Run a node
    Serve(ServeArguments),
}
