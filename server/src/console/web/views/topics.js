// The topics, and one topic.

/** @import { Route, Topic, TopicDetails, View } from "../types.js" */
import { get, pick } from "../api.js";
import { make } from "../dom.js";
import { byteRate, bytes, count, plural, rate } from "../format.js";
import { address, changed } from "../route.js";
import { card, choiceField, filterField, heading, inline, link, liveForm, name, pager, silentNotice, table, tabs, tiles, topicLink } from "../widgets.js";
import { configsCard, configsForm } from "./configs.js";
import { GROUP_COLUMNS } from "./groups.js";
import { PLACEMENT, conditionPill } from "./partitions.js";

/** @param {Topic} topic */
const extent = (topic) => topic.affected < topic.partition_count && `in ${plural(topic.affected, "partition")}`;

/** @type {View} */
export const topics = {
  section: "topics",
  title: () => "Topics",
  head: (route) => [
    heading("Topics"),
    liveForm(
      filterField(route, "Find a topic", "Part of its name"),
      choiceField(route, "Show", "order", { "": "All, by name", traffic: "The busiest" }),
    ),
  ],
  async body(route) {
    const { topics, silent } = await get("topics", pick(route, "filter", "order", "page"));
    const note = route.parameters.has("order") ? "the most traffic first" : "trouble first";
    return [
      silentNotice(silent),
      card({ id: "topics", title: plural(topics.total, "topic"), note, tools: pager(route, topics) }, table(topics.rows, [
        ["Topic", "name", (it) => [topicLink(it.name), it.is_internal && make("small", "", " internal")]],
        ["State", "", (it) => inline(conditionPill(it.condition), make("small", "", extent(it)))],
        ["Partitions", "number", (it) => count(it.partition_count)],
        ["Replicas", "number", (it) => count(it.replication_factor)],
        ["Size", "number", (it) => bytes(it.load?.bytes)],
        ["Records/s", "number", (it) => rate(it.load?.records_in_rate)],
        ["Produced", "number", (it) => byteRate(it.load?.bytes_in_rate)],
        ["Consumed", "number", (it) => byteRate(it.load?.bytes_out_rate)],
      ], route.parameters.has("filter") ? "No topic matches." : "There are no topics to show.")),
    ];
  },
};

/** The heading and the tabs of a topic's views. @param {string} topic @param {string} tab */
export const topicHead = (topic, tab) => [
  heading(link(address("topics"), "Topics"), name(topic)),
  tabs("Topic", [
    ["Partitions", address("topic", { name: topic }), tab === ""],
    ["Records", address("records", { topic }), tab === "records"],
    ["Groups", address("topic", { name: topic, tab: "groups" }), tab === "groups"],
    ["Configs", address("topic", { name: topic, tab: "configs" }), tab === "configs"],
  ]),
];

/** @param {Route} route @param {TopicDetails} topic */
function partitionsOf(route, topic) {
  const { load, partitions } = topic;
  const isNarrowed = route.parameters.has("affected");
  const other = changed(route, { affected: isNarrowed ? null : "true", page: null });
  const narrowing = (isNarrowed || topic.condition !== "healthy") && link(other, isNarrowed ? "Show all" : "Hide the healthy ones");
  return [
    tiles(
      ["State", conditionPill(topic.condition), extent(topic)],
      ["Partitions", count(topic.partition_count), `${plural(topic.replication_factor, "replica")} of each`],
      ["Size", bytes(load?.bytes), `${bytes(load?.disk_bytes)} in all replicas`],
      ["Produced", byteRate(load?.bytes_in_rate), `${rate(load?.records_in_rate)} records/s`],
      ["Consumed", byteRate(load?.bytes_out_rate), link(address("topic", { name: topic.name, tab: "groups" }), plural(topic.groups.length, "group"))],
    ),
    card({ id: "partitions", title: "Partitions", tools: [narrowing, pager(route, partitions)] }, table(partitions.rows, [
      ["Partition", "", (it) => String(it.partition)],
      ...PLACEMENT,
      ["Leader's shard", "number", (it) => count(it.log?.shard)],
      ["First offset", "number", (it) => count(it.log?.start)],
      ["High watermark", "number", (it) => count(it.log?.end)],
      ["Size", "number", (it) => bytes(it.log?.bytes)],
      ["Records", "number", (it) => link(address("records", { topic: topic.name, partition: it.partition }), "Browse")],
    ])),
  ];
}

/** @type {View} */
export const topic = {
  section: "topics",
  title: (route) => route.parameters.get("name") ?? "",
  head(route) {
    const tab = route.parameters.get("tab") ?? "";
    return [topicHead(this.title(route), tab), tab === "configs" && configsForm(route)];
  },
  async body(route) {
    const [topic, tab] = [await get("topic", pick(route, "name", "affected", "page")), route.parameters.get("tab")];
    if (tab === "configs") return configsCard(route, topic.configs);
    if (tab !== "groups") return [silentNotice(topic.silent), partitionsOf(route, topic)];
    const head = { id: "groups", title: "Groups that read it", note: "with their lag over all their topics" };
    return [silentNotice(topic.silent), card(head, table(topic.groups, GROUP_COLUMNS, "No group has offsets in this topic."))];
  },
};
