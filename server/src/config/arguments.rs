//! The flags of `skidway serve`.

use std::path::PathBuf;

use clap::Args;

/// Each flag is a short way to write one setting, so its value is checked with the settings.
#[derive(Debug, Args)]
#[command(
    about = "Run a node",
    after_help = "Flags and --set override SKIDWAY_* variables, which override the file. \
                  SKIDWAY_LOG_RETENTION_MS sets log.retention.ms."
)]
pub(crate) struct ServeArguments {
    /// A Kafka server.properties file
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A setting, by its name in server.properties; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) set: Vec<(String, String)>,
    /// List every setting that needs attention, and exit without binding or writing anything
    #[arg(long)]
    pub(crate) check: bool,
    /// Keep no data: use a new temporary directory, and remove it when the node stops
    #[arg(long)]
    pub(crate) ephemeral: bool,
    /// From `skidway --container`.
    #[arg(skip)]
    pub(crate) container: bool,
    /// Where records and metadata are kept; repeat it for each disk [default: ./skidway-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<String>,
    /// Where clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told to use [default: --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where the console, /metrics and /health/* are served [default: 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// text or json, for the log on standard error [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// The CPUs to run on, as in 0-3,8 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    /// Threads that serve partitions [default: one for each CPU; with 4 or more, one core is left to the controller]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The budget for buffers and cache, as in 4GiB [default: a quarter of what the process may use]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// auto, uring or portable; auto uses io_uring where the kernel allows it [default: auto]
    #[arg(long, value_name = "BACKEND")]
    io: Option<String>,
    /// This node's id, unique in its cluster [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// broker, controller or both [default: broker,controller]
    #[arg(long, value_name = "LIST")]
    roles: Option<String>,
    /// The controller quorum [default: this node alone]
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    voters: Option<String>,
    /// Where other nodes connect [default: this node's entry in --voters]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// The address that other nodes are told to use [default: --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    peer_advertise: Option<String>,
    /// A file with the shared secret that the cluster's nodes authenticate each other with
    #[arg(long, value_name = "FILE")]
    peer_secret_file: Option<String>,
    /// Let the peer port be reached from other machines without TLS or a secret
    #[arg(long, num_args = 0, default_missing_value = "true")]
    peer_allow_unauthenticated: Option<String>,
}

impl ServeArguments {
    /// Each flag that was given, and its value.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let data_dirs = (!self.data_dir.is_empty()).then(|| self.data_dir.join(","));
        let flags = [
            ("data-dir", &data_dirs),
            ("listen", &self.listen),
            ("advertise", &self.advertise),
            ("http", &self.http),
            ("log-format", &self.log_format),
            ("cpus", &self.cpus),
            ("shards", &self.shards),
            ("memory", &self.memory),
            ("io", &self.io),
            ("node-id", &self.node_id),
            ("roles", &self.roles),
            ("voters", &self.voters),
            ("peer-listen", &self.peer_listen),
            ("peer-advertise", &self.peer_advertise),
            ("peer-secret-file", &self.peer_secret_file),
            ("peer-allow-unauthenticated", &self.peer_allow_unauthenticated),
        ];
        let given = flags.map(|(flag, value)| Some((flag, value.clone()?)));
        given.into_iter().flatten()
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}
