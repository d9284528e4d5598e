//! `skidway cluster`.

mod decommission;
mod elect;
mod status;
mod upgrade;

use clap::Subcommand;

use crate::failure::Result;
use crate::moves;
use crate::output::Output;
use crate::target::Target;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the controller, the brokers, and any partition in trouble
    Status {
        /// Show every partition's leader and in-sync replicas
        #[arg(short, long)]
        all: bool,
        /// Exit with 4 unless every node is up and every replica is in sync
        #[arg(long)]
        check: bool,
    },
    /// Even out replicas and leaders over the brokers, as after adding one
    Rebalance {
        /// Move only this topic; may be repeated
        #[arg(short, long)]
        topic: Vec<String>,
        #[command(flatten)]
        options: moves::MoveOptions,
    },
    /// Move every replica off some brokers, which stay in the cluster
    Drain {
        /// Their node ids
        #[arg(required = true, value_name = "ID")]
        brokers: Vec<i32>,
        #[command(flatten)]
        options: moves::MoveOptions,
    },
    /// Retire a node for good: cordon it, drain it, take its vote away, and unregister it
    Decommission(decommission::Arguments),
    /// Give partitions back to their preferred leaders, or force a leader on offline ones
    Elect(elect::Arguments),
    /// Remove all replication throttles, such as those of a rebalance that was killed
    Unthrottle,
    /// Raise the cluster's version, once every node runs the new release. There is no way back
    Upgrade,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        let (goal, options) = match self {
            Self::Status { all, check } => {
                return status::run(admin, target, out, all, check).await;
            }
            Self::Decommission(it) => return it.run(admin, target, out).await,
            Self::Elect(it) => return it.run(admin, out).await,
            Self::Upgrade => return upgrade::run(admin, out).await,
            Self::Unthrottle => return moves::unthrottle(admin, out).await,
            Self::Rebalance { topic, options } => (moves::Goal::Rebalance(topic), options),
            Self::Drain { brokers, options } => (moves::Goal::Drain(brokers), options),
        };
        moves::run(admin, target, out, goal, &options).await
    }
}
