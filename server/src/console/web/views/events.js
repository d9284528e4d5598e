// What has lately happened on the brokers, with the audit trail.

/** @import { LogEvent, View } from "../types.js" */
import { get, pick } from "../api.js";
import { make } from "../dom.js";
import { moment, plural, shorten, zone } from "../format.js";
import { card, choiceField, filterField, heading, inline, liveForm, pager, pill, quiet, remark, silentNotice, table } from "../widgets.js";

const LONG_VALUE = 200;

/** @param {LogEvent} event */
function kind({ level, is_audit }) {
  const severity = { ERROR: pill("bad", "error"), WARN: pill("warn", "warning") }[level];
  return inline(is_audit && pill("accent", "audit"), severity ?? (!is_audit && pill("quiet", "info")));
}

/** A long value is folded. @param {LogEvent["fields"]} fields */
function fieldList(fields) {
  const each = fields.map(([field, value]) => {
    if (value.length <= LONG_VALUE) return make("span", "", quiet(`${field} `), make("bdi", "", value));
    return make("details", "", make("summary", "", quiet(`${field} `), make("bdi", "", shorten(value, LONG_VALUE / 2))), make("bdi", "", value));
  });
  return each.length > 0 && make("div", "fields", each);
}

/** An administrative change begins with what was done, to what and by whom. @param {LogEvent} event */
function details({ message, fields, is_audit }) {
  const { resource, principal, outcome } = Object.fromEntries(fields);
  if (!is_audit || !principal || !outcome) return [make("bdi", "", message), fieldList(fields)];
  return [
    `${message.replace(/^audit: /, "")} `,
    resource && make("strong", "", make("bdi", "", resource), " "),
    quiet("by "),
    make("bdi", "", principal),
    outcome !== "succeeded" && [" ", pill("bad", outcome)],
    fieldList(fields.filter(([field]) => !["resource", "principal", "outcome"].includes(field))),
  ];
}

/** @param {LogEvent[]} rows */
export function eventsTable(rows) {
  return table(rows, [
    [`Time (${zone()})`, "tight quiet", (it) => moment(it.time).slice(0, 19)],
    ["Node", "tight", (it) => String(it.node)],
    ["Kind", "tight", kind],
    ["Event", "prose", details],
  ], "There are no events to show.");
}

/** @type {View} */
export const events = {
  section: "events",
  title: () => "Events",
  head: (route) => [
    heading("Events"),
    liveForm(
      filterField(route, "Find an event", "A topic, a user or any other text"),
      choiceField(route, "Show", "only", { "": "Everything", audit: "The audit trail", warnings: "Warnings and errors" }),
    ),
  ],
  async body(route) {
    const only = route.parameters.get("only");
    const kinds = { audit: String(only === "audit"), warnings: String(only === "warnings") };
    const { events, omitted, silent } = await get("events", { ...pick(route, "filter", "page"), ...kinds });
    return [
      silentNotice(silent),
      card(
        { id: "events", title: plural(events.total, "event"), note: "the newest first", tools: pager(route, events) },
        eventsTable(events.rows),
        omitted > 0 && remark("The nodes keep older events too. Search to find them."),
      ),
    ];
  },
};
