// Who is connected, across the cluster.

/** @import { Client, Column, View } from "../types.js" */
import { get, pick } from "../api.js";
import { make } from "../dom.js";
import { byteRate, count, duration, plural, rate } from "../format.js";
import { address } from "../route.js";
import { brokerLink, card, choiceField, filterField, heading, link, liveForm, name, pager, remark, silentNotice, table } from "../widgets.js";

/** @type {Record<string, string>} */
const NAMES = { client_id: "Client id", user: "User", address: "Address", software: "Software" };
const ORDERS = { "": "Load", requests: "Requests", bytes: "Bytes", errors: "Errors", throttled: "Throttling", connections: "Connections" };

/** @param {?string} by The one name that rows are summed by. @returns {Column<Client>[]} */
function nameColumns(by) {
  if (by) {
    const field = /** @type {"client_id" | "user" | "address" | "software"} */ (by);
    return [[NAMES[by], "name", (it) => link(address("clients", { filter: it[field] }), name(it[field]))]];
  }
  return [
    ["Client id and software", "name", (it) => [name(it.client_id), it.software && make("small", "block", name(it.software))]],
    ["User and address", "name", (it) => [name(it.user), make("small", "block", it.address)]],
  ];
}

/** A total, which stands out while it rises. @param {string} total @param {number} recently */
const rising = (total, recently) => make("span", recently > 0 ? "warn" : "", total);

/** @type {View} */
export const clients = {
  section: "clients",
  title: () => "Clients",
  head(route) {
    const broker = route.parameters.get("broker");
    return [
      broker ? heading(link(address("clients"), "Clients"), name(`Broker ${broker}`)) : heading("Clients"),
      liveForm(
        filterField(route, "Find a client", "Client id, user, address or software"),
        choiceField(route, "Order by", "order", ORDERS),
        choiceField(route, "One row for each", "by", { "": "Client", ...NAMES }),
      ),
    ];
  },
  async body(route) {
    const { clients, omitted, silent } = await get("clients", pick(route, "filter", "order", "by", "broker", "page"));
    const title = `${omitted ? "The first " : ""}${plural(clients.total, "client")}`;
    return [
      silentNotice(silent),
      card({ id: "clients", title, tools: pager(route, clients) }, table(clients.rows, [
        ...nameColumns(route.parameters.get("by")),
        ["Brokers", "", (it) => (it.brokers.length > 5 ? plural(it.brokers.length, "broker") : make("span", "inline", it.brokers.map(brokerLink)))],
        ["Connections", "number", (it) => count(it.connections)],
        ["Requests/s", "number", (it) => rate(it.request_rate)],
        ["Sends", "number", (it) => byteRate(it.bytes_in_rate)],
        ["Receives", "number", (it) => byteRate(it.bytes_out_rate)],
        ["Errors", "number", (it) => rising(count(it.errors), it.error_rate)],
        ["Throttled", "number", (it) => rising(duration(it.throttled_ms), it.throttled_ms_rate)],
      ], route.parameters.has("filter") ? "No client matches." : "No client is connected."),
      omitted > 0 && remark("The brokers have more clients than these. Search, or change the order, to find them.")),
    ];
  },
};
