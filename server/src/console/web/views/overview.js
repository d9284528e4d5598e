// The first page: what is wrong, and then how busy the cluster is.

/** @import { Cluster, Load, View } from "../types.js" */
import { get } from "../api.js";
import { chart, legend } from "../chart.js";
import { make } from "../dom.js";
import { byteRate, bytes, count, plural, rate, sum } from "../format.js";
import { address } from "../route.js";
import { card, heading, link, remark, silentNotice, table, tiles, topicLink } from "../widgets.js";
import { brokersCard, movesCard } from "./brokers.js";
import { eventsTable } from "./events.js";
import { groupLink, lagOf, statePill } from "./groups.js";
import { NAMED_PLACEMENT } from "./partitions.js";
import { verdict } from "./problems.js";

const HISTORY_MS = 600_000;
const ROWS = 5;

/** @type {[string, string][]} */
const SERIES = [["Produced", "accent"], ["Consumed", "second"]];

/** @type {number[][]} */
let throughput = [];

/** @param {Cluster} cluster @param {keyof Load} figure */
const total = (cluster, figure) => sum(cluster.brokers.map((it) => it.load?.[figure]));

/** Adds a point to the chart, whichever view is open. @param {Cluster} cluster */
export function noteThroughput(cluster) {
  const [now, produced, consumed] = [Date.now(), total(cluster, "bytes_in_rate"), total(cluster, "bytes_out_rate")];
  throughput = throughput.filter(([time]) => time > now - HISTORY_MS && time < now);
  if (produced !== null && consumed !== null) throughput.push([now, produced, consumed]);
}

/** @param {Cluster} cluster */
function figures(cluster) {
  const { brokers, partitions } = cluster;
  const active = brokers.filter((it) => it.state === "active").length;
  const [records, requests, connections] = [total(cluster, "records_in_rate"), total(cluster, "request_rate"), total(cluster, "connections")];
  return tiles(
    ["Brokers", `${active} of ${brokers.length}`, cluster.controller === null ? "no controller" : `node ${cluster.controller} is controller`],
    ["Topics", count(partitions.topics), plural(partitions.total, "partition")],
    ["Produced", byteRate(total(cluster, "bytes_in_rate")), records !== null && `${rate(records)} records/s`],
    ["Consumed", byteRate(total(cluster, "bytes_out_rate"))],
    ["Requests", requests === null ? rate(null) : `${rate(requests)}/s`, connections !== null && plural(connections, "connection")],
    ["Stored", bytes(total(cluster, "log_bytes")), "in all replicas"],
  );
}

/** @param {Cluster} cluster */
function troubledCard({ partitions: { troubled, offline, below_min_isr, under_replicated } }) {
  const more = offline + below_min_isr + under_replicated - troubled.length;
  const rest = more > 0 && remark(`And ${count(more)} more. `, link(address("topics"), "The list of topics"), " has the worst first.");
  return troubled.length > 0 && card({ id: "troubled", title: "Partitions in trouble" }, table(troubled, NAMED_PLACEMENT), rest);
}

function throughputCard() {
  /** @param {number} peak */
  const top = (peak) => 2 ** Math.ceil(Math.log2(Math.max(peak, 1024)));
  return card(
    { id: "throughput", title: "Throughput", note: "while the console is open", tools: legend(SERIES) },
    chart({ label: "Bytes a second, produced and consumed", series: SERIES, points: throughput, span: 60_000, top, format: byteRate }),
  );
}

/** @type {View} */
export const overview = {
  section: "",
  title: () => "Overview",
  head: () => heading("Overview"),
  async body(_, asked) {
    // A part that fails is left out, so that the rest can say what is wrong.
    const [cluster, topics, groups, events] = await Promise.all([
      asked,
      get("topics", { order: "traffic", limit: ROWS }).catch(() => null),
      get("groups", { limit: ROWS }).catch(() => null),
      // Asking without the right to would have the browser ask for a password.
      asked.then((it) => (it.admission ? null : get("events", { limit: ROWS }))).catch(() => null),
    ]);
    const busiest = topics && table(topics.topics.rows, [
      ["Topic", "name", (it) => topicLink(it.name)],
      ["Produced", "number", (it) => byteRate(it.load?.bytes_in_rate)],
      ["Consumed", "number", (it) => byteRate(it.load?.bytes_out_rate)],
    ], "There are no topics to show.");
    const lagging = groups && table(groups.groups.rows, [
      ["Group", "name", (it) => groupLink(it.id)],
      ["State", "", (it) => statePill(it.state)],
      ["Lag", "number", lagOf],
    ], "There are no groups to show.");
    // The verdict has named the brokers that give no figures at all.
    const named = new Set([...cluster.silent.map((it) => it.broker), ...cluster.brokers.filter((it) => it.state === "fenced").map((it) => it.id)]);
    const silent = [topics, groups, events].flatMap((it) => it?.silent ?? []);
    const unnamed = silent.filter(({ broker }) => !named.has(broker) && named.add(broker));
    return [
      verdict(cluster),
      silentNotice(unnamed),
      figures(cluster),
      troubledCard(cluster),
      cluster.brokers.some((it) => it.load) && throughputCard(),
      brokersCard(cluster),
      (cluster.partitions.moving > 0 || cluster.brokers.some((it) => it.load?.disk_moves)) && movesCard(cluster),
      make("div", "halves",
        busiest && card({ id: "topics", title: "Busiest topics", tools: link(address("topics"), "All topics") }, busiest),
        lagging && card({ id: "groups", title: "Groups with the most lag", tools: link(address("groups"), "All groups") }, lagging),
      ),
      events && card({ id: "events", title: "Latest events", tools: link(address("events"), "All events") }, eventsTable(events.events.rows)),
    ];
  },
};
