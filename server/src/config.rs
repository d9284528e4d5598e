//! Gathers a node's settings from the file, the environment and the command line.

mod arguments;
mod container;
mod directories;
mod ports;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{io, mem};

use skidway_linux::read_small_file;
use skidway_settings::{Settings, same_setting};
use skidway_text::properties;

pub(crate) use self::arguments::ServeArguments;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot read the --config file {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the --config file {0:?} is over 1 MiB: give a server.properties file")]
    TooLarge(PathBuf),
    #[error("{0:?}, {1}")]
    Syntax(PathBuf, properties::SyntaxError),
    #[error("the variable {0:?} is not UTF-8")]
    NotText(OsString),
    #[error("cannot read {0:?}, which a KAFKA_SSL_*_CREDENTIALS variable names: {1}")]
    Credentials(PathBuf, io::Error),
    #[error(
        "KAFKA_OPTS names a JAAS file, which Skidway does not read: put its users in a file of \
         NAME=PASSWORD lines, and name that in SKIDWAY_SASL_FIRST_USERS_FILE"
    )]
    JaasFile,
    /// Every problem with the settings, each with where that setting was written.
    #[error("{}", describe_problems(.0))]
    Invalid(Vec<String>),
}

fn describe_problems(problems: &[String]) -> String {
    match problems {
        [one] => one.clone(),
        all => format!("{} settings need attention:\n  {}", all.len(), all.join("\n  ")),
    }
}

/// One setting, and where the operator wrote it.
struct ConfigEntry {
    key: String,
    value: String,
    origin: String,
}

impl ConfigEntry {
    fn new(key: impl Into<String>, value: impl Into<String>, origin: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into(), origin: origin.into() }
    }
}

/// What the operator asked for, before it is checked.
#[derive(Default)]
pub(crate) struct Config {
    entries: Vec<ConfigEntry>,
    /// Variables for Kafka's image that mean nothing here.
    pub(crate) unknown_variables: Vec<String>,
}

impl Config {
    pub(crate) fn gather(
        arguments: &ServeArguments,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let (mut config, environment) = (Self::default(), Vec::from_iter(environment));
        let mounted = Path::new(container::MOUNTED_FILE);
        let mounted = (arguments.container && mounted.exists()).then_some(mounted);
        if let Some(path) = arguments.config.as_deref().or(mounted) {
            config.overlay(from_file(path)?);
        }
        let mut for_kafka = container::Variables::default();
        if arguments.container {
            for_kafka = container::Variables::read(Path::new(container::SECRETS), &environment)?;
        }
        config.overlay(for_kafka.entries);
        config.unknown_variables = for_kafka.unknown;
        let is_kafkas_cluster = arguments.container
            && arguments.config.is_none()
            && config.value_of("controller.listener.names").is_some();
        config.overlay(from_environment(environment.into_iter())?);
        let set = arguments.set.iter().map(|(key, value)| ConfigEntry::new(key, value, "--set"));
        config.overlay(set.collect());
        let from_flag = |(flag, value)| ConfigEntry::new(key_of(flag), value, format!("--{flag}"));
        config.overlay(arguments.flags().map(from_flag).collect());
        if arguments.container {
            config.add_defaults("--container", container::defaults(&config));
        }
        if for_kafka.names_jaas_file && config.value_of("sasl.first.users.file").is_none() {
            return Err(ConfigError::JaasFile);
        }
        if is_kafkas_cluster && container::lets_anyone_replicate(&config.settings(&[])?) {
            config.add_defaults("--container", [("peer.allow.unauthenticated", "true".into())]);
        }
        Ok(config)
    }

    /// Adds those of `defaults` that nothing else sets.
    pub(crate) fn add_defaults<'a>(
        &mut self,
        origin: &str,
        defaults: impl IntoIterator<Item = (&'a str, String)>,
    ) {
        let entry = |(key, value)| ConfigEntry::new(key, value, origin);
        let stronger = mem::replace(&mut self.entries, defaults.into_iter().map(entry).collect());
        self.overlay(stronger);
    }

    /// What is stated for the setting `key`, under any of its names.
    pub(crate) fn value_of(&self, key: &str) -> Option<&str> {
        let entry = self.entries.iter().rfind(|it| same_setting(&it.key, key))?;
        Some(&entry.value)
    }

    /// A source of higher priority wins under any of a setting's names, so `--set
    /// log.retention.hours` overrides the file's `log.retention.ms`.
    fn overlay(&mut self, stronger: Vec<ConfigEntry>) {
        let replaced =
            |old: &ConfigEntry| stronger.iter().any(|new| same_setting(&old.key, &new.key));
        self.entries.retain(|old| !replaced(old));
        self.entries.extend(stronger);
    }

    /// Checks the settings. `found` has the values that were derived from the machine, such as the
    /// number of shards.
    pub(crate) fn settings(&self, found: &[(&str, String)]) -> Result<Settings, ConfigError> {
        let given = self.entries.iter().map(|entry| (&*entry.key, &entry.value));
        let found = found.iter().map(|(key, value)| (*key, value));
        let reviewed = Settings::review(given.chain(found));
        let errors = reviewed.as_ref().err().into_iter().flatten();
        let errors =
            errors.map(|error| (error.name().and_then(|it| self.index_of(it)), error.to_string()));
        let mut problems: Vec<_> = errors.chain(self.directory_problems()).collect();
        let taken = reviewed.iter().flat_map(ports::conflicts);
        problems.extend(taken.map(|message| (None, message)));
        problems.sort_by_key(|&(index, _)| index.unwrap_or(usize::MAX));
        let locate = |(index, message): (Option<usize>, String)| match index {
            Some(index) => format!("{}: {message}", self.entries[index].origin),
            None => message,
        };
        let problems: Vec<_> = problems.into_iter().map(locate).collect();
        let settings = reviewed.ok().filter(|_| problems.is_empty());
        settings.ok_or(ConfigError::Invalid(problems))
    }

    /// The index of the entry that is in force for `key`.
    fn index_of(&self, key: &str) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.key == key)
    }

    /// The problems that show only in the file system. For example, a settings file that was copied
    /// from a Kafka node names Kafka's data directory.
    fn directory_problems(&self) -> Vec<(Option<usize>, String)> {
        let index = self.index_of("log.dirs").or(self.index_of("log.dir"));
        let paths: Vec<PathBuf> = match index {
            Some(index) => {
                self.entries[index].value.split(',').map(|it| it.trim().into()).collect()
            }
            None => Settings::default().data_dirs,
        };
        let problem = |theirs: PathBuf| {
            let message = format!(
                "{theirs:?} is a data directory of Apache Kafka, which Skidway cannot use and has \
                 not touched: set --data-dir or log.dirs to a separate directory"
            );
            (index, message)
        };
        let found = paths.iter().filter_map(|path| directories::kafka_dir_near(path));
        let overlap = directories::find_overlap(&paths).map(|message| (index, message));
        let metadata = self.metadata_elsewhere(&paths[0]);
        found.map(problem).chain(overlap).chain(metadata).collect()
    }

    /// A new node puts its metadata in the `first` of its data directories.
    fn metadata_elsewhere(&self, first: &Path) -> Option<(Option<usize>, String)> {
        let index = self.index_of("metadata.log.dir")?;
        let asked = Path::new(self.entries[index].value.trim());
        if asked == Path::new("") || directories::resolve(asked) == directories::resolve(first) {
            return None;
        }
        let message = format!(
            "metadata.log.dir is {asked:?}, but the metadata goes in the first data directory, \
             {first:?}: remove it, or list that directory first in --data-dir or log.dirs"
        );
        Some((Some(index), message))
    }
}

/// The setting that a flag or a variable stands for.
fn key_of(name: &str) -> String {
    let key = name.to_ascii_lowercase().replace(['-', '_'], ".");
    match key.as_str() {
        "data.dir" => "log.dirs".into(),
        "log.format" => "logging.format".into(),
        "roles" => "process.roles".into(),
        "voters" => "controller.quorum.voters".into(),
        _ => key,
    }
}

fn from_file(path: &Path) -> Result<Vec<ConfigEntry>, ConfigError> {
    let bytes = read_small_file(path).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => ConfigError::TooLarge(path.into()),
        _ => ConfigError::Unreadable(path.into(), error),
    })?;
    let found = properties::parse(&bytes).map_err(|it| ConfigError::Syntax(path.into(), it))?;
    let entry = |it: properties::Property| {
        ConfigEntry::new(it.key, it.value, format!("{path:?}, line {}", it.line))
    };
    Ok(found.into_iter().map(entry).collect())
}

fn from_environment(
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<ConfigEntry>, ConfigError> {
    let mut entries = Vec::new();
    for (variable, value) in environment {
        let name = variable.to_string_lossy();
        let key = name.strip_prefix("SKIDWAY_").map(key_of);
        // The client commands have variables too, and often run where a node does.
        let is_for_commands = skidway_cli::VARIABLES.contains(&&*name);
        let Some(key) = key.filter(|key| !is_service_link(key) && !is_for_commands) else {
            continue;
        };
        let origin = format!("the variable {}", name.escape_debug());
        let value = value.into_string().map_err(|_| ConfigError::NotText(variable.clone()))?;
        entries.push(ConfigEntry { key, value, origin });
    }
    Ok(entries)
}

/// Kubernetes gives every pod variables such as `SKIDWAY_PORT_9092_TCP` and `SKIDWAY_SERVICE_HOST`
/// for each service whose name starts with `skidway`. No setting has the word `port` in it.
fn is_service_link(key: &str) -> bool {
    key.ends_with("service.host") || key.split('.').any(|word| word == "port")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct TestCli {
        #[command(flatten)]
        arguments: ServeArguments,
    }

    fn settings(file: &str, variables: &[(&str, &str)], line: &str) -> Result<Settings, String> {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, file).unwrap();
        let start = ["serve", "--config", config.path().to_str().unwrap()];
        let words = start.into_iter().chain(line.split_whitespace());
        let TestCli { arguments } = TestCli::parse_from(words);
        let variables = variables.iter().map(|&(k, v)| (k.into(), v.into()));
        let config = Config::gather(&arguments, variables);
        config.and_then(|config| config.settings(&[])).map_err(|error| error.to_string())
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let file = "node.id=1\nnum.partitions=1\nbroker.rack=file";
        let variables = [("SKIDWAY_NODE_ID", "2"), ("SKIDWAY_NUM_PARTITIONS", "2")];
        let settings = settings(file, &variables, "--node-id 4 --set node.id=3").unwrap();
        assert_eq!((settings.node_id.0, settings.num_partitions), (4, 2));
        assert_eq!(settings.rack.as_deref(), Some("file"));
    }

    #[test]
    fn a_stronger_source_wins_under_a_weaker_name() {
        let file = "log.retention.ms=5\nlog.dirs=/file";
        let variables = [("SKIDWAY_LOG_DIR", "/variable")];
        let settings = settings(file, &variables, "--set log.retention.minutes=1").unwrap();
        let topic = settings.topic::<&str, &str>([]);
        assert_eq!(topic.retention, Some(Duration::from_secs(60)));
        assert_eq!(settings.data_dirs, [Path::new("/variable")]);
    }

    #[test]
    fn every_flag_reaches_its_setting() {
        let line = "--data-dir d --listen 0.0.0.0:1 --advertise a:2 --http h:3 --cpus 4-5,1 \
                    --shards 6 --memory 7MiB --node-id 8 --roles broker --voters 9@v:10 \
                    --peer-listen 0.0.0.0:11 --peer-advertise p:12 --data-dir e";
        let it = settings("", &[], line).unwrap();
        let addresses = [
            Some(it.listen.clone()),
            it.advertised(&it.listeners()[0], 1),
            Some(it.http.clone()),
            Some(it.voters[0].address.clone()),
            it.peer_listen.clone(),
            it.advertised_to_peers(11),
        ];
        assert_eq!(
            addresses.map(|address| address.unwrap().to_string()),
            ["0.0.0.0:1", "a:2", "h:3", "v:10", "0.0.0.0:11", "p:12"]
        );
        assert_eq!(it.data_dirs, [Path::new("d"), Path::new("e")]);
        assert_eq!(it.cpus.as_deref(), Some("4-5,1"));
        assert_eq!((it.shards, it.memory, it.node_id.0), (6, 7 << 20, 8));
        assert!(it.roles.broker && !it.roles.controller);
    }

    #[test]
    fn an_error_says_where_the_setting_was_written() {
        let error = settings("\n# x\nnum.partitions=many", &[], "").unwrap_err();
        assert!(error.contains("line 3: Invalid value many"), "{error}");
        let error = settings("", &[("SKIDWAY_SHARD", "1")], "").unwrap_err();
        assert!(error.starts_with("the variable SKIDWAY_SHARD: "), "{error}");
        let error = settings("", &[], "--memory lots").unwrap_err();
        assert!(error.starts_with("--memory: "), "{error}");
    }

    #[test]
    fn the_metadata_can_be_asked_for_only_where_it_goes_anyway() {
        let check = |dir| settings(&format!("log.dirs=/a,/b\nmetadata.log.dir={dir}"), &[], "");
        check("/a/").unwrap();
        check("").unwrap();
        for elsewhere in ["/b", "/a/metadata", "/c"] {
            let error = check(elsewhere).unwrap_err();
            assert!(error.contains("line 2: metadata.log.dir"), "{error}");
        }
    }

    #[test]
    fn the_variables_that_kubernetes_adds_are_not_settings() {
        let variables = [
            ("SKIDWAY_PORT", "tcp://10.0.0.1:9092"),
            ("SKIDWAY_PORT_9092_TCP_ADDR", "10.0.0.1"),
            ("SKIDWAY_HEADLESS_SERVICE_HOST", "10.0.0.1"),
            ("SKIDWAY_SERVICE_PORT_KAFKA", "9092"),
        ];
        assert_eq!(settings("", &variables, ""), Ok(Settings::default()));
    }
}
