// The parts that views are made of.

/** @import { Column, Content, Missing, Page, Route, Silent } from "./types.js" */
import { make, shape } from "./dom.js";
import { NONE, count, sentence, shorten } from "./format.js";
import { address, changed } from "./route.js";

/** @param {string} style @param {string} text */
export const pill = (style, text) => make("span", `pill ${style}`, text);

/** @param {Content[]} children */
export const inline = (...children) => make("span", "inline", children);

/** @param {Content[]} children */
export const quiet = (...children) => make("span", "quiet", children);

/** @param {string} href @param {Content[]} children */
export const link = (href, ...children) => make("a", { href }, children);

/** A name that a client chose. Its direction of writing affects nothing around it. @param {?string} text */
export const name = (text) => (text ? make("bdi", "", shorten(text, 300)) : quiet(text === null ? NONE : "(empty)"));

/** @param {?number} id */
export const brokerLink = (id) => (id === null ? NONE : link(address("broker", { id }), String(id)));

/** @param {string} topic */
export const topicLink = (topic) => link(address("topic", { name: topic }), name(topic));

/** The heading of a view, after links to what it is part of. @param {Content[]} steps */
export const heading = (...steps) => make("h1", "", steps.map((step, index) => [index > 0 && quiet("/"), step]));

/** @param {string} label @param {[text: string, href: string, isCurrent: boolean][]} all */
export function tabs(label, all) {
  const tab = all.map(([text, href, isCurrent]) => make("a", { href, "aria-current": isCurrent && "page" }, text));
  return make("nav", { class: "tabs", "aria-label": label }, tab);
}

/** A form that applies each change at once. @param {Content[]} fields */
export const liveForm = (...fields) => make("form", { role: "search", "data-live": true }, fields);

/** @param {Route} route @param {string} label @param {string} placeholder */
export function filterField(route, label, placeholder) {
  const attributes = { type: "search", name: "filter", maxlength: 255, autocomplete: "off", "aria-keyshortcuts": "/" };
  return make("label", "wide", label, make("input", { ...attributes, placeholder, value: route.parameters.get("filter") }));
}

/** @param {Route} route @param {string} label @param {string} parameter @param {Record<string, string>} choices By value. */
export function choiceField(route, label, parameter, choices) {
  const chosen = route.parameters.get(parameter) ?? "";
  const options = Object.entries(choices).map(([value, text]) => make("option", { value, selected: value === chosen }, text));
  return make("label", "", label, make("select", { name: parameter }, options));
}

/** @param {{id: string, title: string, note?: string, tools?: Content}} head @param {Content[]} children */
export function card({ id, title, note, tools }, ...children) {
  const top = make("div", "heading", make("h2", "", title, note && make("small", "", note)), tools);
  return make("section", { id, "aria-label": title }, top, children);
}

/** A line at the foot of a card, or in place of its contents. @param {Content[]} children */
export const remark = (...children) => make("p", "quiet", children);

/** @param {string} style @param {Content[]} children */
export const notice = (style, ...children) => make("div", `notice ${style}`, make("p", "", children));

/** The node sends the browser back, and the browser keeps the fragment. */
export const loginLink = () => link(`login${location.hash}`, "Log in");

/** Why something is not shown. @param {Missing} missing */
export const excuse = ({ error, status }) => [sentence(error), status === 401 && [" ", loginLink()]];

/** Names the brokers whose part a view lacks. @param {Silent[]} silent */
export function silentNotice(silent) {
  const each = [...new Set(silent.map((it) => it.reason))].map((reason) => {
    const links = silent.filter((it) => it.reason === reason).map((it, index) => [index > 0 && ", ", brokerLink(it.broker)]);
    return [links.length > 1 ? " Brokers " : " Broker ", links, `: ${reason}.`];
  });
  return silent.length > 0 && notice("warn", make("strong", "", "This view is incomplete."), each);
}

/** @param {[title: string, figure: Content, note?: Content][]} all */
export function tiles(...all) {
  const tile = all.map(([title, figure, note]) => make("div", "", make("dt", "", title), make("dd", "", figure), make("dd", "", note)));
  return make("dl", "tiles", tile);
}

/** @template Row @param {Row[]} rows @param {Column<Row>[]} columns @param {string} [ifEmpty] */
export function table(rows, columns, ifEmpty = "None.") {
  if (!rows.length) return remark(ifEmpty);
  const head = make("tr", "", columns.map(([title, style]) => make("th", { class: style, scope: "col" }, title)));
  const body = rows.map((row) => make("tr", "", columns.map(([title, style, cell]) => make("td", { class: style, "data-title": title }, cell(row)))));
  return make("div", "scroll", make("table", "", make("thead", "", head), make("tbody", "", body)));
}

/** A link that looks like a button. @param {string | false} href It is off without one. @param {string} text */
export const button = (href, text) => (href ? make("a", { class: "button", href }, text) : make("span", "button", text));

/** @param {Route} route @param {Page<unknown>} list */
export function pager(route, { total, page, last, first, rows }) {
  /** @param {number} to @param {string} text */
  const turn = (to, text) => button(to !== page && to >= 0 && to <= last && changed(route, { page: to || null }), text);
  const range = make("span", "", `${count(first + 1)}–${count(first + rows.length)} of ${count(total)}`);
  const buttons = [turn(0, "First"), turn(page - 1, "Previous"), turn(page + 1, "Next"), turn(last, "Last")];
  return last > 0 && make("nav", { class: "pager", "aria-label": "Pages" }, range, buttons);
}

/** @param {number} share From 0 to 1. @param {string} style */
export function bar(share, style) {
  const filled = shape("rect", { width: Math.round(100 * Math.min(share, 1)), height: 1 });
  return shape("svg", { class: `bar ${style}`, viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, filled);
}

/** How full something is. @param {?number} [share] From 0 to 1. */
export function gauge(share) {
  if (share == null) return NONE;
  return inline(bar(share, share >= 0.95 ? "bad" : share >= 0.85 ? "warn" : "accent"), `${Math.round(100 * share)}%`);
}
