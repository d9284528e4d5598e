//! What the fuzz targets check, and the valid inputs that they start from.
//!
//! Read [`Target`] first. `fuzz/targets` hands each one to libFuzzer, and this crate's test gives
//! each a few seeded mutations.

mod allocator;
mod batches;
mod certificates;
mod cluster;
mod config;
mod disk;
mod kafka;
mod logins;
mod parts;
mod seal;

use std::path::PathBuf;
use std::{env, fs};

/// Some parsers, and what must be true of whatever they accept.
pub struct Target {
    /// Panics on a finding. Otherwise it says whether the parsers accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that they accept.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds to libFuzzer's corpus, which is the first directory on its command line.
    pub fn write_seeds(&self) {
        // Making them also sets up what the checks share, which must not count as coverage.
        let seeds = (self.seeds)();
        let mut arguments = env::args_os().skip(1).map(PathBuf::from);
        if let Some(corpus) = arguments.find(|path| path.is_dir()) {
            for (number, seed) in seeds.iter().enumerate() {
                fs::write(corpus.join(format!("seed-{number}")), seed).expect("a writable corpus");
            }
        }
    }

    /// Panics on a finding.
    pub fn run(&self, input: &[u8]) {
        (self.check)(input);
    }
}

macro_rules! targets {
    ($($(#[$doc:meta])* $name:ident = $($module:ident)::+;)*) => {$(
        $(#[$doc])*
        pub const $name: Target = Target {
            check: $($module)::+::check,
            seeds: $($module)::+::seeds,
        };
    )*};
}

targets! {
    /// Record batches and their codecs.
    BATCHES = batches;
    /// Requests, as far as a running broker takes them.
    BROKER = kafka::broker;
    /// The subjects of certificates, and the rules that map them to principals.
    CERTIFICATES = certificates;
    /// Properties files, and the settings in them.
    CONFIG = config;
    /// The records of `__consumer_offsets` and `__transaction_state`.
    COORDINATOR_RECORDS = kafka::coordinator_records;
    /// Recovery of a data directory whose checksums show its damage.
    DAMAGE = disk::damage;
    /// The messages of SCRAM and PLAIN.
    LOGINS = logins;
    /// Recovery of the metadata directory.
    METADATA_LOG = disk::metadata_log;
    /// What nodes send each other.
    PEER_FRAMES = cluster::peer_frames;
    /// Recovery of a data directory whose checksums hold, whatever its files say.
    RECOVERY = disk::recovery;
    /// Replies, as the client decodes them.
    REPLIES = kafka::replies;
    /// The framing and decoding of requests.
    REQUESTS = kafka::requests;
    /// The files that tie several data directories together.
    ROSTER = disk::roster;
    /// Snapshots and entries of the metadata.
    SNAPSHOTS = cluster::snapshots;
}
