// A topic's records, and one record.

/** @import { LogRecord, Records, Route, View } from "../types.js" */
import { get, pick } from "../api.js";
import { make } from "../dom.js";
import { NONE, count, duration, moment, plural, sentence, zone } from "../format.js";
import { address, changed } from "../route.js";
import { button, card, filterField, heading, link, notice, pill, quiet, remark, table, tiles, topicLink } from "../widgets.js";
import { payloadCard, preview } from "./payload.js";
import { topicHead } from "./topics.js";

/** The node merges the records of at most this many partitions. */
const MOST_MERGED = 64;
const NO_POSITION = { offset: null, before: null, time: null, follow: null };

/** What is not plain data. @type {Partial<Record<LogRecord["kind"], [style: string, label: string, meaning: string]>>} */
const KINDS = {
  aborted: ["bad", "aborted", "Its transaction was aborted. Consumers that read committed records skip it."],
  pending: ["warn", "not yet stable", "It is in a transaction, and consumers that read committed records cannot see it yet."],
  commit_marker: ["quiet", "commit marker", "It ends a transaction that committed. No consumer is given it."],
  abort_marker: ["quiet", "abort marker", "It ends a transaction that was aborted. No consumer is given it."],
  unreadable: ["warn", "not shown", ""],
};

/** @param {LogRecord} record */
const hasPayload = ({ kind }) => kind === "data" || kind === "aborted" || kind === "pending";

/** @param {LogRecord} record */
function valueCell(record) {
  const kind = KINDS[record.kind];
  const label = kind && [pill(kind[0], kind[1]), " "];
  if (!hasPayload(record)) return [label, quiet(record.problem ?? `of producer ${record.producer_id}`)];
  const value = record.value ? preview(record.value, 240) : pill("second", "tombstone");
  const headers = record.headers.slice(0, 4).map(([key, value]) => make("span", "", quiet(preview(key, 40), ": "), preview(value, 40)));
  const more = record.headers.length + record.omitted_headers - headers.length;
  return [label, kind ? quiet(value) : value, headers.length > 0 && make("div", "fields", headers, more > 0 && quiet(`and ${plural(more, "more header")}`))];
}

/** @param {Route} route */
function form(route) {
  const { partition, offset, time } = pick(route, "partition", "offset", "time");
  const number = { inputmode: "numeric", pattern: "[0-9]*", autocomplete: "off" };
  const local = time && moment(Number(time)).slice(0, 19).replace(" ", "T");
  return make("form", { role: "search" },
    make("label", "", "Partition", make("input", { ...number, name: "partition", placeholder: "All", value: partition })),
    make("label", "", "From offset", make("input", { ...number, name: "offset", "data-excludes": "time", value: offset?.includes(",") ? null : offset })),
    make("label", "", `Or from time (${zone()})`, make("input", { type: "datetime-local", step: 1, name: "time", "data-excludes": "offset", value: local })),
    filterField(route, "Containing", "Text in the key, value or headers"),
    make("button", { type: "submit" }, "Show"),
  );
}

/** @param {Route} route */
const isForward = ({ parameters }) => parameters.has("offset") || parameters.has("time");

/** @param {Route} route */
const isFollowing = (route) => route.parameters.has("follow") && !isForward(route);

/** @param {Route} route @param {Records} page */
function pager(route, page) {
  /** @param {Record<string, string | number>} position */
  const at = (position) => changed(route, { ...NO_POSITION, ...position });
  const follow = { class: "button", href: at(isFollowing(route) ? {} : { follow: "true" }), "aria-current": isFollowing(route) && "true" };
  return make("nav", { class: "pager", "aria-label": "Pages" },
    button(at({ offset: 0 }), "Oldest"),
    button(page.has_older && at({ before: page.before }), "Older"),
    button(page.has_newer && at({ offset: page.next }), "Newer"),
    button(at({}), "Newest"),
    make("a", follow, isFollowing(route) ? "Following" : "Follow"),
  );
}

/** @param {Route} route @param {Records} page */
function whyEmpty(route, page) {
  if (page.logs.every((it) => it.start === it.end)) return "There are no records.";
  if (!route.parameters.has("filter")) return "There are no records at this place.";
  const goesOn = isForward(route) ? page.has_newer && "Newer" : page.has_older && "Older";
  return goesOn ? `No record in this part of the log matches. ${goesOn} searches on.` : "No record matches.";
}

/** @type {View} */
export const records = {
  section: "topics",
  title: (route) => route.parameters.get("topic") ?? "",
  head(route) {
    return [topicHead(this.title(route), "records"), form(route)];
  },
  isStill: (route) => !isFollowing(route),
  async body(route) {
    const topic = this.title(route);
    const page = await get("records", pick(route, "topic", "partition", "offset", "before", "time", "filter"));
    const { logs, unread } = page;
    const isNarrowed = !route.parameters.has("partition") && page.partition_count > MOST_MERGED;
    const [only] = logs.length === 1 ? logs : [];
    const extent = only ? `partition ${only.partition}${only.end > only.start ? `, offsets ${count(only.start)} to ${count(only.end - 1)}` : ""}` : plural(logs.length, "partition");
    const note = `${extent}, the ${isForward(route) ? "oldest" : "newest"} first`;
    return [
      isNarrowed && notice("quiet", `The topic has ${count(page.partition_count)} partitions, too many to merge. Choose one above.`),
      unread.length > 0 && notice("warn", make("strong", "", "This view is incomplete."), unread.slice(0, 5).map((it) => ` Partition ${it.partition}: ${it.reason}.`), unread.length > 5 && ` And ${unread.length - 5} more.`),
      card({ id: "records", title: "Records", note, tools: pager(route, page) }, table(isForward(route) ? page.records : [...page.records].reverse(), [
        ["Partition", "tight number", (it) => String(it.partition)],
        ["Offset", "tight number", (it) => link(address("record", { topic, partition: it.partition, offset: it.offset }), String(it.offset))],
        [`Time (${zone()})`, "tight quiet", (it) => moment(it.time)],
        ["Key", "name", (it) => hasPayload(it) && preview(it.key, 60)],
        ["Value and headers", "prose", valueCell],
      ], whyEmpty(route, page))),
    ];
  },
};

/** @param {LogRecord} record */
function payloadOf({ key, value, headers, omitted_headers: omitted }) {
  return [
    payloadCard("Key", key, "It has none."),
    payloadCard("Value", value, "It has none, so it is a tombstone: compaction takes it to delete its key."),
    card({ id: "headers", title: "Headers" }, table(headers.slice(0, 200), [
      ["Name", "name", ([name]) => preview(name, 200)],
      ["Value", "prose", ([, value]) => preview(value, 2000)],
    ], "It has none."), headers.length + omitted > Math.min(headers.length, 200) && remark(`And ${count(omitted + Math.max(headers.length - 200, 0))} more.`)),
  ];
}

/** @type {View} */
export const record = {
  section: "topics",
  title: ({ parameters }) => `${parameters.get("topic")}-${parameters.get("partition")} at ${parameters.get("offset")}`,
  head(route) {
    const { topic, partition, offset } = pick(route, "topic", "partition", "offset");
    const around = link(address("records", { topic, partition, offset }), `Partition ${partition}`);
    return heading(link(address("topics"), "Topics"), topicLink(topic ?? ""), around, `Offset ${offset}`);
  },
  isStill: () => true,
  async body(route) {
    const [record] = (await get("records", { ...pick(route, "topic", "partition", "offset"), limit: 1 })).records;
    if (String(record?.offset) !== route.parameters.get("offset")) {
      const next = record && [" The next is at ", link(changed(route, { offset: record.offset }), `offset ${record.offset}`), "."];
      return notice("warn", "There is no record at this offset. It was deleted or compacted away, or is not written yet.", next);
    }
    const [kind, [day, time]] = [KINDS[record.kind], moment(record.time).split(" ")];
    return [
      kind && notice(kind[0], pill(kind[0], kind[1]), " ", record.problem ? sentence(record.problem) : kind[2]),
      tiles(
        [`Time (${zone()})`, time ?? day, time && [day, record.time <= Date.now() && `, ${duration(Date.now() - record.time)} ago`]],
        ["Compression", record.compression ?? "none", "of its batch"],
        ["Producer id", String(record.producer_id ?? NONE), record.producer_id === null && "not idempotent"],
      ),
      hasPayload(record) && payloadOf(record),
    ];
  },
};
