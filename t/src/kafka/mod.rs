//! Real Apache Kafka, from the jars in `KAFKA_JARS`, whose version is `KAFKA_VERSION`.

mod admin;
pub mod federated;
pub mod issuer;
mod java;
pub mod secured;

use std::net::TcpListener;
use std::sync::LazyLock;
use std::{env, fmt::Write};

pub use admin::Admin;
pub use java::JavaClient;

use crate::process::{self, Process, SIGKILL, SIGTERM};
use crate::{Folder, free_port, wait_until};

/// What every cluster starts with.
pub const CLUSTER_ID: &str = "bmd4X2thZmthX3Rlc3RzXw";

/// Ends the test, and names it, when there is no Kafka to run.
#[macro_export]
macro_rules! require_kafka {
    () => {
        if !$crate::kafka::is_available() {
            return $crate::kafka::skip("it needs Apache Kafka");
        }
    };
}

pub fn is_available() -> bool {
    env::var_os("KAFKA_JARS").is_some()
}

pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(env::var("CI").as_deref() != Ok("true"), "cannot skip in CI: {why}");
    // This goes past the test runner's capture, which would hide it.
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("SKIPPED {test}: {why}\n").as_bytes(),
    );
}

pub fn version() -> String {
    env::var("KAFKA_VERSION").unwrap()
}

pub fn is_at_least(major: u32, minor: u32) -> bool {
    let numbers: Vec<u32> = version().split('.').map(|number| number.parse().unwrap()).collect();
    numbers >= vec![major, minor]
}

pub fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").is_ok()
}

/// Returns one broker for all the tests that do it no harm.
pub fn shared() -> Admin {
    static SHARED: LazyLock<Admin> = LazyLock::new(|| {
        let kafka = Kafka::start(1);
        let admin = kafka.admin();
        process::keep_until_exit(kafka);
        admin
    });
    SHARED.clone()
}

/// Its nodes have the ids 0, 1 and so on.
pub struct Kafka {
    nodes: Vec<Option<Process>>,
    ports: Vec<Ports>,
    zookeeper: Option<Process>,
    folder: Folder,
    jvm: Jvm,
}

/// How Java is started for a broker.
struct Jvm {
    class_path: String,
    options: Vec<String>,
}

impl Jvm {
    fn with_jars(folder: &str) -> Self {
        Self { class_path: format!("{folder}/*"), options: Vec::new() }
    }

    fn command(&self, main: &str) -> std::process::Command {
        java::command_with(&self.class_path, &self.options, main)
    }
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub ipv6: u16,
    /// A listener that tells its clients to use `proxy`, where a test may put one.
    pub behind_proxy: u16,
    pub proxy: u16,
    controller: u16,
}

impl Kafka {
    pub fn start(nodes: usize) -> Self {
        Self::start_with(nodes, "")
    }

    /// `properties` are added to each node's.
    pub fn start_with(nodes: usize, properties: &str) -> Self {
        Self::start_listening(nodes, properties, &[])
    }

    /// `listeners`, each a name, a protocol and a port, are for a single node.
    fn start_listening(nodes: usize, properties: &str, listeners: &[(String, &str, u16)]) -> Self {
        Self::start_from(
            Jvm::with_jars(&env::var("KAFKA_JARS").unwrap()),
            nodes,
            properties,
            listeners,
        )
    }

    /// Starts one node of a release that old clients can write to, beside a `KAFKA_VERSION` of 4 or
    /// more.
    pub fn start_version_3() -> Option<Self> {
        Some(Self::start_from(Jvm::with_jars(&env::var("KAFKA_3_JARS").ok()?), 1, "", &[]))
    }

    fn start_from(
        jvm: Jvm,
        nodes: usize,
        properties: &str,
        listeners: &[(String, &str, u16)],
    ) -> Self {
        let folder = Folder::new("kafka");
        let new_ports = |_| {
            let [plain, ipv6, behind_proxy, proxy, controller] = [(); 5].map(|()| free_port());
            Ports { plain, ipv6, behind_proxy, proxy, controller }
        };
        let ports: Vec<_> = (0..nodes).map(new_ports).collect();
        let zookeeper = (!is_at_least(3, 3)).then(|| start_zookeeper(&folder));
        for node in 0..nodes {
            let common = common_properties(
                node,
                &ports,
                &folder,
                zookeeper.as_ref().map(|it| it.1),
                listeners,
            );
            folder.write(&format!("{node}.properties"), common + properties);
        }
        let nodes = (0..nodes).map(|_| None).collect();
        let mut kafka = Self { nodes, ports, zookeeper: zookeeper.map(|it| it.0), folder, jvm };
        kafka.rebuild(CLUSTER_ID);
        kafka
    }

    /// Starts from empty disks, at the same addresses. With ZooKeeper, only the first call does.
    pub fn rebuild(&mut self, cluster_id: &str) {
        for node in 0..self.nodes.len() {
            self.kill(node);
            let _ = std::fs::remove_dir_all(self.folder.path().join(node.to_string()));
            if self.zookeeper.is_none() {
                let mut format = self.jvm.command("kafka.tools.StorageTool");
                let file = self.folder.path().join(format!("{node}.properties"));
                java::run(format.args(["format", "-t", cluster_id, "-c"]).arg(file), "");
            }
        }
        self.start_all();
        self.admin().wait_for_producer_ids();
    }

    pub fn admin(&self) -> Admin {
        Admin { ports: self.ports.clone(), avoided: None, data: self.folder.path().into() }
    }

    /// Starts the nodes that are not running, and waits until every node knows every other.
    pub fn start_all(&mut self) {
        let admin = self.admin();
        wait_until("Kafka to start", || {
            for (node, process) in self.nodes.iter_mut().enumerate() {
                // ZooKeeper turns a node away until the session of its killed self has expired.
                if process.as_mut().is_none_or(|process| !process.is_running()) {
                    let log = format!("{node}.log");
                    let mut command = self.jvm.command("kafka.Kafka");
                    command.arg(self.folder.path().join(format!("{node}.properties")));
                    command.stdout(self.folder.append(&log)).stderr(self.folder.append(&log));
                    *process = Some(Process::start(command, SIGKILL));
                }
            }
            admin.is_whole()
        });
    }

    pub fn signal(&mut self, node: usize, signal: i32) {
        self.nodes[node].as_mut().unwrap().signal(signal);
    }

    /// Makes a controlled shutdown, which hands over the node's partitions first.
    pub fn stop(&mut self, node: usize) {
        self.signal(node, SIGTERM);
        self.nodes[node].take().unwrap().wait();
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node] = None;
    }
}

fn start_zookeeper(folder: &Folder) -> (Process, u16) {
    let port = free_port();
    let data = folder.path().join("zookeeper");
    let settings = format!(
        "clientPort={port}\nclientPortAddress=127.0.0.1\ndataDir={}\ntickTime=500\nadmin.enableServer=false\n",
        data.display()
    );
    let mut command = java::command("org.apache.zookeeper.server.ZooKeeperServerMain");
    command
        .arg(folder.write("zookeeper.properties", settings))
        .stderr(folder.append("zookeeper.log"));
    (Process::start(command, SIGKILL), port)
}

fn common_properties(
    node: usize,
    all: &[Ports],
    folder: &Folder,
    zookeeper: Option<u16>,
    more: &[(String, &str, u16)],
) -> String {
    let Ports { plain, ipv6, behind_proxy, proxy, controller } = all[node];
    let replicas = all.len();
    let ipv6 = if has_ipv6() { format!(",SIX://[::1]:{ipv6}") } else { String::new() };
    let (more, protocols): (String, String) = more
        .iter()
        .map(|(name, protocol, port)| {
            (format!(",{name}://127.0.0.1:{port}"), format!(",{name}:{protocol}"))
        })
        .unzip();
    let direct = format!("PLAINTEXT://127.0.0.1:{plain}{ipv6}{more}");
    let mut text = format!(
        "log.dirs={data}/{node}
         advertised.listeners={direct},PROXIED://127.0.0.1:{proxy}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SIX:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT{protocols}
         inter.broker.listener.name=PLAINTEXT
         num.partitions=3
         default.replication.factor={replicas}
         min.insync.replicas={in_sync}
         offsets.topic.replication.factor=1
         transaction.state.log.replication.factor=1
         transaction.state.log.min.isr=1
         transaction.state.log.num.partitions=1
         delete.topic.enable=true
         log.retention.ms=-1
         replica.lag.time.max.ms=6000
         log.cleaner.dedupe.buffer.size=2097152
         log.index.size.max.bytes=1048576
         num.network.threads=1
         num.io.threads=2
         ",
        data = folder.path().display(),
        in_sync = replicas.min(2),
    );
    let listeners = format!("listeners={direct},PROXIED://127.0.0.1:{behind_proxy}");
    let voters =
        all.iter().enumerate().map(|(id, ports)| format!("{id}@127.0.0.1:{}", ports.controller));
    let _ = match zookeeper {
        Some(port) => writeln!(
            text,
            "{listeners}
             broker.id={node}
             zookeeper.connect=127.0.0.1:{port}
             zookeeper.connection.timeout.ms=60000
             zookeeper.session.timeout.ms=6000"
        ),
        None => writeln!(
            text,
            "{listeners},CONTROLLER://127.0.0.1:{controller}
             node.id={node}
             process.roles=broker,controller
             controller.listener.names=CONTROLLER
             controller.quorum.voters={}
             broker.heartbeat.interval.ms=500
             broker.session.timeout.ms=4000",
            voters.collect::<Vec<_>>().join(",")
        ),
    };
    text
}
