// The groups of every coordinator, and one group.

/** @import { Column, Group, GroupDetails, PartitionLag, Route, View } from "../types.js" */
import { get, pick } from "../api.js";
import { chart, roundTop } from "../chart.js";
import { make } from "../dom.js";
import { NONE, count, duration, moment, plural, sentence, zone } from "../format.js";
import { address } from "../route.js";
import { bar, brokerLink, card, excuse, filterField, heading, inline, link, liveForm, name, pager, pill, quiet, remark, silentNotice, table, tiles, topicLink } from "../widgets.js";

/** @param {string} id */
export const groupLink = (id) => link(address("group", { id }), name(id));

/** @param {string} state */
export const statePill = (state) => pill({ Stable: "good", Empty: "quiet", Dead: "quiet" }[state] ?? "warn", state);

/** @param {Group} group */
export const lagOf = ({ lag, unseen }) => [unseen > 0 && make("small", "warn", "at least "), count(lag)];

/** @type {Column<Group>[]} */
export const GROUP_COLUMNS = [
  ["Group", "name", (it) => groupLink(it.id)],
  ["State", "", (it) => statePill(it.state)],
  ["Protocol", "", (it) => it.kind],
  ["Coordinator", "number", (it) => brokerLink(it.coordinator)],
  ["Members", "number", (it) => count(it.members)],
  ["Rebalances", "number", (it) => count(it.rebalances)],
  ["Lag", "number", lagOf],
];

/** @type {View} */
export const groups = {
  section: "groups",
  title: () => "Groups",
  head: (route) => [heading("Groups"), liveForm(filterField(route, "Find a group", "Part of its id"))],
  async body(route) {
    const { groups, omitted, silent } = await get("groups", pick(route, "filter", "page"));
    return [
      silentNotice(silent),
      card(
        { id: "groups", title: plural(groups.total + omitted, "group"), note: "the most lag first", tools: pager(route, groups) },
        table(groups.rows, GROUP_COLUMNS, route.parameters.has("filter") ? "No group matches." : "There are no groups to show."),
        omitted > 0 && remark(`${count(omitted)} with less lag are not listed. Search to find them.`),
      ),
    ];
  },
};

/** A lag, with its share of the group's. @param {?number} lag @param {GroupDetails} group */
const lagShare = (lag, group) => (lag === null ? NONE : inline(count(lag), bar(group.lag ? lag / group.lag : 0, "warn")));

/** @param {GroupDetails} group */
function historyCard({ lag_history: points }) {
  const head = { id: "history", title: "Lag over time" };
  if (points.length < 2) return card(head, remark("There are too few readings so far. They are shown only to a user who may describe all of the group's topics."));
  return card(head, chart({ label: "The group's lag", series: [["Lag", "accent"]], points, span: 60_000, top: roundTop, format: count }));
}

/** @param {GroupDetails} group */
function membersCard(group) {
  const [head, members] = [{ id: "members", title: "Members", note: "the most lag first" }, group.member_list];
  if (!Array.isArray(members)) return card(head, remark(excuse(members)));
  return card(head, table(members, [
    ["Client id", "name", (it) => link(address("clients", { filter: it.client_id }), name(it.client_id))],
    ["Member id", "prose", (it) => [quiet(name(it.id)), it.instance_id !== null && make("small", "block", "instance ", name(it.instance_id))]],
    ["Host", "", (it) => name(it.host.replace(/^\//, ""))],
    ["Partitions", "number", (it) => count(it.partitions)],
    ["Lag", "number", (it) => lagShare(it.lag, group)],
  ], "The group has no members now."), group.members > members.length && remark(`And ${count(group.members - members.length)} more.`));
}

/** @param {Route} route @param {GroupDetails} group */
function partitionsCard(route, group) {
  const members = Array.isArray(group.member_list) ? group.member_list : [];
  /** @param {PartitionLag} partition */
  const reader = ({ member }) => {
    const found = members.find((it) => it.id === member);
    const isUnique = members.filter((it) => it.client_id === found?.client_id).length === 1;
    return name(found?.client_id && isUnique ? found.client_id : member);
  };
  /** @param {PartitionLag} partition */
  const committed = ({ topic, partition, committed }) =>
    committed === null ? NONE : make("a", { href: address("records", { topic, partition, offset: committed }), title: "The records that it reads next" }, count(committed));
  return card({ id: "partitions", title: "Partitions", note: "the most lag first", tools: pager(route, group.partitions) }, table(group.partitions.rows, [
    ["Topic", "name", (it) => topicLink(it.topic)],
    ["Partition", "number", (it) => String(it.partition)],
    ["Member", "name", reader],
    ["Committed", "number", committed],
    ["High watermark", "number", (it) => count(it.end)],
    ["Time behind", "number", (it) => duration(it.behind_ms)],
    ["Lag", "number", (it) => lagShare(it.lag, group)],
  ], "The group has neither offsets nor assigned partitions."), group.omitted_partitions > 0 && remark(`${count(group.omitted_partitions)} with less lag are not listed.`));
}

/** @param {GroupDetails} group */
function rebalanceCard({ last_rebalance: last }) {
  if (!last?.cause) return null;
  return card({ id: "rebalance", title: "Last rebalance", note: `${moment(last.time).slice(0, 19)} ${zone()}` }, make("p", "", make("bdi", "", sentence(last.cause))));
}

/** @type {View} */
export const group = {
  section: "groups",
  title: (route) => route.parameters.get("id") ?? "",
  head: (route) => heading(link(address("groups"), "Groups"), name(route.parameters.get("id"))),
  async body(route) {
    const group = await get("group", pick(route, "id", "page"));
    const last = group.last_rebalance;
    return [
      tiles(
        ["State", statePill(group.state), [`${group.kind} protocol, on broker `, brokerLink(group.coordinator)]],
        ["Members", count(group.members)],
        ["Lag", lagOf(group), group.unseen ? `${plural(group.unseen, "partition")} did not answer` : "records"],
        ["Time behind", duration(group.behind_ms), "the oldest unread record"],
        ["Rebalances", count(group.rebalances), last && `the latest ${duration(Date.now() - last.time)} ago`],
      ),
      historyCard(group),
      membersCard(group),
      partitionsCard(route, group),
      rebalanceCard(group),
    ];
  },
};
