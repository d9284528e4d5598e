//! Apache Kafka, the reference.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::{Layout, Node, Product};

const CLUSTER_ID: &str = "cmVmZXJlbmNlLWthZmthIQ";
const POM: &str = include_str!("kafka-pom.xml");
const COPY_JARS: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

/// Kafka's jars, in the user's cache directory.
#[derive(Clone, Debug)]
pub struct Kafka {
    jars: PathBuf,
    /// Options for the brokers' JVMs. They start as those of `kafka-server-start.sh`.
    pub jvm_options: Vec<String>,
}

impl Kafka {
    /// The release that Skidway is compared with.
    pub const VERSION: &str = "4.4.0";

    /// Finds Kafka and its tools in the cache, or has Maven fetch them into it.
    pub fn fetch() -> Result<Self> {
        let cache = cache_directory()?;
        let contents = crc_fast::crc32_iscsi(POM.as_bytes());
        let jars = cache.join(format!("kafka-{}-{contents:08x}", Self::VERSION));
        fs::create_dir_all(&cache).with_context(|| format!("creating {cache:?}"))?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        if !jars.is_dir() {
            download(&cache, &jars)?;
        }
        let options = "-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
            -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent \
            -XX:MaxInlineLevel=15";
        let jvm_options = options.split_whitespace().map(String::from).collect();
        Ok(Self { jars, jvm_options })
    }

    /// Trades top speed for a start that takes much less CPU, which suits tests.
    pub fn for_tests(mut self) -> Self {
        let options = ["-Xmx1G", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
        self.jvm_options = options.map(String::from).into();
        self
    }

    /// The value for `java -cp`.
    pub fn classpath(&self) -> PathBuf {
        self.jars.join("*")
    }

    /// The command that runs one of Kafka's tools, such as `org.apache.kafka.tools.TopicCommand`.
    pub fn tool(&self, class: &str) -> Command {
        let mut command = self.java();
        command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", class]);
        command
    }

    /// As [`tool`](Self::tool), for a tool whose own speed matters.
    pub fn fast_tool(&self, class: &str) -> Command {
        let mut command = self.java();
        command.args(["-Xms512M", "-Xmx512M", "-XX:+UseParallelGC", class]);
        command
    }

    /// The first line of `java -version`.
    pub fn java_version(&self) -> Option<String> {
        let output = self.java().arg("-version").output().ok()?;
        Some(str::from_utf8(&output.stderr).ok()?.lines().next()?.into())
    }

    fn java(&self) -> Command {
        let java = env::var_os("JAVA_HOME")
            .map_or("java".into(), |home| Path::new(&home).join("bin/java"));
        let mut command = Command::new(java);
        command.arg("-cp").arg(self.classpath());
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        command
    }
}

impl Product for Kafka {
    fn name(&self) -> &'static str {
        "Kafka"
    }

    fn node(&self, layout: &Layout, id: i32) -> Result<Node> {
        let mut node = Node::create(layout, id)?;
        let file = node.directory().join("server.properties");
        fs::write(&file, properties(layout, &node))?;
        let mut format = self.tool("kafka.tools.StorageTool");
        format.args(["format", "-t", CLUSTER_ID, "-c"]).arg(&file);
        run(format, "Kafka needs Java 17 or later")?;
        let mut java = self.java();
        java.args(&self.jvm_options).arg("kafka.Kafka").arg(file);
        let words = [java.get_program()].into_iter().chain(java.get_args());
        node.command_line.extend(words.map(OsString::from));
        Ok(node)
    }
}

fn properties(layout: &Layout, node: &Node) -> String {
    let (id, client, peer) = (node.id(), node.address(), node.peer_address());
    let data = escape(&node.data_dir().to_string_lossy());
    let voters = layout.voters();
    let replicas = layout.nodes.min(3);
    let in_sync = if replicas == 3 { 2 } else { 1 };
    let mut text = format!(
        "process.roles=broker,controller\n\
         node.id={id}\n\
         controller.quorum.voters={voters}\n\
         controller.listener.names=CONTROLLER\n\
         listeners=PLAINTEXT://{client},CONTROLLER://{peer}\n\
         advertised.listeners=PLAINTEXT://{client}\n\
         log.dirs={data}\n\
         offsets.topic.replication.factor={replicas}\n\
         transaction.state.log.replication.factor={replicas}\n\
         transaction.state.log.min.isr={in_sync}\n\
         share.coordinator.state.topic.replication.factor={replicas}\n\
         share.coordinator.state.topic.min.isr={in_sync}\n"
    );
    for (key, value) in &layout.settings {
        text += &format!("{}={}\n", escape(key), escape(value));
    }
    text
}

/// Java reads a properties file as Latin-1 in which a backslash escapes.
fn escape(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}

fn cache_directory() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = named
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache directory for Kafka's jars: set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("skidway"))
}

fn download(cache: &Path, jars: &Path) -> Result<()> {
    eprintln!("Fetching Kafka {} into {jars:?}", Kafka::VERSION);
    // An interrupted download must not look like a whole one.
    let staging = tempfile::tempdir_in(cache)?;
    let fetched = staging.path().join("jars");
    fs::write(staging.path().join("pom.xml"), POM)?;
    let mut destination = OsString::from("-DoutputDirectory=");
    destination.push(&fetched);
    let mut maven = Command::new("mvn");
    maven.current_dir(&staging).args(["-B", "-q", COPY_JARS]);
    maven.arg(format!("-Dkafka.version={}", Kafka::VERSION));
    maven.arg(destination);
    run(maven, "fetching Kafka needs Maven")?;
    Ok(fs::rename(fetched, jars)?)
}

fn run(mut command: Command, if_missing: &str) -> Result<()> {
    let program = command.get_program().to_owned();
    let output = command.output().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow::anyhow!("{program:?} was not found: {if_missing}"),
        _ => anyhow::Error::new(error).context(format!("running {program:?}")),
    })?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}:\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_add_a_line_to_the_properties() {
        assert_eq!(escape("a\nb=é\\"), "a\\u000ab=\\u00e9\\u005c");
    }
}
