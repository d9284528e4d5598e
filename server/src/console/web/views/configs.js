// The configs of a topic or a broker.

/** @import { Config, Missing, Route } from "../types.js" */
import { make } from "../dom.js";
import { NONE, bytes, duration } from "../format.js";
import { card, excuse, filterField, liveForm, name, pill, quiet, remark, table } from "../widgets.js";

/** @type {Record<string, string>} */
const SOURCES = { topic: "this topic", broker: "this broker", cluster: "all brokers", startup: "at start" };

/** A large number of milliseconds or bytes, in a larger unit. @param {Config} config */
function readable({ name, value }) {
  const number = Number(value);
  if (number >= 2 ** 62) return "no limit";
  if (name.endsWith(".ms") && number >= 1000) return duration(number);
  return name.endsWith(".bytes") && number >= 1024 && bytes(number);
}

/** @param {Config} config */
function value(config) {
  if (config.is_sensitive) return quiet("never shown");
  const hint = readable(config);
  return config.value === null ? quiet(NONE) : [make("span", "mono", name(config.value)), hint && make("small", "block", hint)];
}

/** Those that are set come first, and those that exist only for Kafka's sake last. @param {Config} config */
const rank = ({ source, doc }) => (source === "default" ? 1 + Number(doc.startsWith("Has no effect")) : 0);

/** @param {Route} route */
export const configsForm = (route) => liveForm(filterField(route, "Find a config", "Part of its name"));

/** @param {Route} route @param {Config[] | Missing} configs */
export function configsCard(route, configs) {
  if (!Array.isArray(configs)) return card({ id: "configs", title: "Configs" }, remark(excuse(configs)));
  const filter = route.parameters.get("filter")?.toLowerCase() ?? "";
  const shown = configs.filter((it) => it.name.includes(filter));
  shown.sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
  return card({ id: "configs", title: "Configs", note: "those that are set come first" }, table(shown, [
    ["Name", "prose", (it) => [make("span", "mono", it.name), make("small", "block", it.doc.replaceAll("`", ""))]],
    ["Value", "name", value],
    ["Source", "", (it) => (it.source === "default" ? quiet("default") : pill("accent", SOURCES[it.source] ?? it.source))],
  ], "No config matches."));
}
