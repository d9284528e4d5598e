// The brokers, the voters and the moves between brokers; and one broker.

/** @import { Broker, BrokerDetails, Cluster, Route, View, Voter } from "../types.js" */
import { get } from "../api.js";
import { make } from "../dom.js";
import { NONE, byteRate, bytes, count, duration, plural, rate } from "../format.js";
import { address } from "../route.js";
import { card, excuse, gauge, heading, inline, link, name, pill, remark, silentNotice, table, tabs, tiles } from "../widgets.js";
import { configsCard, configsForm } from "./configs.js";
import { NAMED_PLACEMENT } from "./partitions.js";
import { isSilent, usedShare } from "./problems.js";

/** @param {Broker} broker */
const statePills = ({ state, is_cordoned }) =>
  inline(pill({ active: "good", fenced: "bad", stopping: "warn" }[state], state), is_cordoned && pill("warn", "cordoned"));

/** @param {Broker} broker */
function fullestDisk({ load }) {
  const shares = (load?.disks ?? []).map(usedShare).filter((it) => it !== null);
  return shares.length ? Math.max(...shares) : null;
}

/** @param {Cluster} cluster */
export function brokersCard(cluster) {
  return card({ id: "brokers", title: "Brokers" }, table(cluster.brokers, [
    ["Broker", "", (it) => link(address("broker", { id: it.id }), `Broker ${it.id}`)],
    ["State", "", statePills],
    ["Address", "", (it) => name(Object.values(it.listeners)[0] ?? null)],
    ["Rack", "", (it) => name(it.rack)],
    ["CPU", "", (it) => gauge(it.load && it.load.cpu_percent / 100)],
    ["Fullest disk", "", (it) => gauge(fullestDisk(it))],
    ["Leaders", "number", (it) => count(it.leaders)],
    ["Replicas", "number", (it) => count(it.replicas)],
    ["Stored", "number", (it) => bytes(it.load?.log_bytes)],
    ["Produced", "number", (it) => byteRate(it.load?.bytes_in_rate)],
    ["Consumed", "number", (it) => byteRate(it.load?.bytes_out_rate)],
  ], "No broker has registered."));
}

/** @param {Cluster} cluster */
function votersCard({ voters, controller, id }) {
  const head = { id: "voters", title: "Voters", note: id ? `of cluster ${id}` : undefined };
  if (!Array.isArray(voters)) return card(head, remark(excuse(voters)));
  /** @param {Voter} voter */
  const role = (voter) => {
    if (voter.id === controller) return pill("accent", "active controller");
    return isSilent(voter) ? pill("bad", "silent") : pill(voter.progress ? "good" : "quiet", voter.progress ? "following" : "unknown");
  };
  return card(head, table(voters, [
    ["Node", "", (it) => `Node ${it.id}`],
    ["State", "", role],
    ["Peer address", "", (it) => name(it.progress?.address || null)],
    ["Entries behind", "number", (it) => count(it.progress?.behind)],
    ["Last heard", "number", (it) => (it.id === controller || it.progress?.silent_ms == null ? NONE : `${duration(it.progress.silent_ms)} ago`)],
  ]));
}

/** @param {Cluster} cluster */
export function movesCard({ partitions: { moves, moving }, brokers }) {
  const betweenDisks = brokers.map(({ id, load }) =>
    load?.disk_moves ? remark(link(address("broker", { id }), `Broker ${id}`), ` is moving ${plural(load.disk_moves, "replica")} between its disks.`) : null,
  );
  return card(
    { id: "moves", title: "Moves in progress", note: moving ? plural(moving, "partition") : undefined },
    table(moves, NAMED_PLACEMENT, "No replica is moving between brokers."),
    moving > moves.length && remark(`And ${count(moving - moves.length)} more.`),
    betweenDisks,
  );
}

/** @type {View} */
export const brokers = {
  section: "brokers",
  title: () => "Brokers",
  head: () => heading("Brokers"),
  async body(_, asked) {
    const cluster = await asked;
    return [silentNotice(cluster.silent), brokersCard(cluster), votersCard(cluster), Array.isArray(cluster.voters) && movesCard(cluster)];
  },
};

/** @param {BrokerDetails} broker */
function loadOf(broker) {
  const { load, shards } = broker;
  return [
    tiles(
      ["State", statePills(broker), [`release ${broker.release}`, broker.rack && [" · rack ", name(broker.rack)]]],
      ["Replicas", count(broker.replicas), [`${count(broker.leaders)} lead`, broker.out_of_sync > 0 && make("span", "warn", `, ${count(broker.out_of_sync)} out of sync`)]],
      ["Produced", byteRate(load?.bytes_in_rate), `${rate(load?.records_in_rate)} records/s`],
      ["Consumed", byteRate(load?.bytes_out_rate)],
      ["Connections", count(load?.connections), link(address("clients", { broker: broker.id }), "Its clients")],
    ),
    card({ id: "shards", title: "Shards" }, table([...shards.entries()], [
      ["Shard", "", ([index]) => String(index)],
      ["CPU", "", ([, it]) => gauge(it.cpu_percent / 100)],
      ["Connections", "number", ([, it]) => count(it.connections)],
      ["Leaders", "number", ([, it]) => count(it.leaders)],
      ["Replicas", "number", ([, it]) => count(it.partitions)],
      ["Stored", "number", ([, it]) => bytes(it.log_bytes)],
      ["Requests/s", "number", ([, it]) => rate(it.request_rate)],
      ["Produced", "number", ([, it]) => byteRate(it.bytes_in_rate)],
      ["Consumed", "number", ([, it]) => byteRate(it.bytes_out_rate)],
    ], "Unknown.")),
    card({ id: "disks", title: "Disks" }, table(load?.disks ?? [], [
      ["Directory", "prose", (it) => name(it.path)],
      ["State", "", (it) => (it.is_online ? pill("good", "online") : pill("bad", "failed"))],
      ["Used", "", (it) => gauge(usedShare(it))],
      ["Free", "number", (it) => bytes(it.available_bytes)],
      ["Size", "number", (it) => bytes(it.size_bytes)],
    ], "Unknown.")),
    card({ id: "listeners", title: "Listeners" }, table(Object.entries(broker.listeners), [
      ["Name", "tight", ([listener]) => name(listener)],
      ["Advertised address", "", ([, advertised]) => name(advertised)],
    ])),
  ];
}

/** @param {Route} route */
const showsConfigs = (route) => route.parameters.get("tab") === "configs";

/** @type {View} */
export const broker = {
  section: "brokers",
  title: (route) => `Broker ${route.parameters.get("id")}`,
  head(route) {
    const id = route.parameters.get("id");
    return [
      heading(link(address("brokers"), "Brokers"), name(`Broker ${id}`)),
      tabs("Broker", [
        ["Load", address("broker", { id }), !showsConfigs(route)],
        ["Configs", address("broker", { id, tab: "configs" }), showsConfigs(route)],
      ]),
      showsConfigs(route) && configsForm(route),
    ];
  },
  async body(route) {
    const broker = await get(`brokers/${Number(route.parameters.get("id") ?? NaN)}`);
    return showsConfigs(route) ? configsCard(route, broker.configs) : [silentNotice(broker.silent), loadOf(broker)];
  },
};
