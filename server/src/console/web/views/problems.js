// What is wrong with the cluster.

/** @import { Broker, Cluster, Content, Disk, Voter } from "../types.js" */
/** @typedef {[style: "bad" | "warn", text: Content]} Problem */
import { make } from "../dom.js";
import { bytes, count, plural } from "../format.js";
import { address } from "../route.js";
import { link, name, notice, pill } from "../widgets.js";

/** A voter is heard several times a second. */
const SILENCE_MS = 5000;

/** The share of a disk that is used. @param {Disk} disk */
export const usedShare = ({ size_bytes: size, available_bytes: free }) => (size && free !== null ? 1 - free / size : null);

/** @param {Voter} voter */
export const isSilent = ({ progress }) => progress !== null && (progress.silent_ms ?? Infinity) > SILENCE_MS;

/** @param {Broker} broker @param {Cluster} cluster @returns {Generator<Problem>} */
function* ofBroker({ id, state, load }, cluster) {
  const broker = () => link(address("broker", { id }), `Broker ${id}`);
  const silent = cluster.silent.find((it) => it.broker === id);
  if (state === "fenced") yield ["bad", [broker(), " is fenced: it is down, starting or cut off."]];
  else if (state === "stopping") yield ["warn", [broker(), " is shutting down."]];
  else if (silent) yield ["warn", [broker(), ` gives no figures: ${silent.reason}.`]];
  if (!load || state === "fenced") return;
  if (load.is_disk_full) yield ["bad", [broker(), " refuses records, because a disk is full."]];
  if (load.damaged_partitions) yield ["bad", [broker(), ` has ${plural(load.damaged_partitions, "damaged replica")}.`]];
  if (load.diverged_partitions) yield ["bad", [broker(), ` has ${plural(load.diverged_partitions, "replica")} whose leader lacks committed records.`]];
  for (const disk of load.disks) {
    const used = usedShare(disk) ?? 0;
    if (!disk.is_online) yield ["bad", [broker(), " has lost its disk ", name(disk.path), "."]];
    else if (used >= 0.9) {
      const fullness = ` is ${Math.floor(100 * used)}% full, with ${bytes(disk.available_bytes)} free.`;
      yield [used >= 0.97 ? "bad" : "warn", [broker(), ": the disk of ", name(disk.path), fullness]];
    }
  }
}

/** @param {Cluster} cluster @returns {Generator<Problem>} */
function* ofCluster(cluster) {
  const { offline, below_min_isr: belowMinimum, under_replicated: underReplicated } = cluster.partitions;
  /** @param {number} number @param {string} rest */
  const partitions = (number, rest) => [link(address("topics"), plural(number, "partition")), number === 1 ? " has " : " have ", rest];
  if (!cluster.live) yield ["bad", `Node ${cluster.node}, which serves this page, has a thread or a disk that makes no progress.`];
  if (cluster.controller === null) yield ["bad", `Node ${cluster.node} hears no active controller, so this page may be out of date.`];
  for (const broker of cluster.brokers) yield* ofBroker(broker, cluster);
  if (offline) yield ["bad", partitions(offline, "no leader, so clients can neither write nor read there.")];
  if (belowMinimum) yield ["bad", partitions(belowMinimum, "too few replicas in sync, so writes with acks=all are refused.")];
  if (underReplicated) yield ["warn", partitions(underReplicated, "a replica that is out of sync.")];
  for (const voter of Array.isArray(cluster.voters) ? cluster.voters.filter(isSilent) : []) {
    yield ["warn", `Voter ${voter.id} does not answer the active controller.`];
  }
  if (cluster.waiting_for) yield ["warn", `Node ${cluster.node}, which serves this page, is not ready: ${cluster.waiting_for}.`];
}

/** The worst come first. @param {Cluster} cluster */
export const problemsOf = (cluster) => [...ofCluster(cluster)].sort(([a], [b]) => Number(b === "bad") - Number(a === "bad"));

/** @param {Problem[]} problems */
export const severity = (problems) => problems[0][0];

/** @param {Cluster} cluster */
export function verdict(cluster) {
  const problems = problemsOf(cluster);
  if (!problems.length) {
    const { brokers, partitions } = cluster;
    const facts = ` ${count(brokers.length)} of ${plural(brokers.length, "broker")} active, ${plural(partitions.total, "partition")} in sync.`;
    return notice("good", make("strong", "good", "The cluster is healthy."), facts);
  }
  const items = problems.map(([style, text]) => make("li", "", pill(style, style === "bad" ? "critical" : "warning"), make("span", "", text)));
  return make("div", `notice ${severity(problems)}`, make("strong", "", plural(problems.length, "problem")), make("ul", "", items));
}
