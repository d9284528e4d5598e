// Partitions in tables.

/** @import { Column, Condition, Partition } from "../types.js" */
import { make } from "../dom.js";
import { address } from "../route.js";
import { brokerLink, inline, pill, topicLink } from "../widgets.js";

/** @type {Record<Condition, [style: string, text: string]>} */
const CONDITIONS = {
  offline: ["bad", "offline"],
  below_min_isr: ["bad", "below minimum ISR"],
  under_replicated: ["warn", "under-replicated"],
  moving: ["accent", "moving"],
  healthy: ["good", "healthy"],
};

/** @param {Condition} condition */
export const conditionPill = (condition) => pill(...CONDITIONS[condition]);

/** @param {Partition} partition */
function replicas({ replicas, isr, adding, removing }) {
  return inline(replicas.map((id) => {
    const href = address("broker", { id });
    if (adding.includes(id)) return make("a", { href, class: "good", title: "being added" }, `+${id}`);
    if (removing.includes(id)) return make("a", { href, class: "warn", title: "being removed" }, `−${id}`);
    if (isr.includes(id)) return brokerLink(id);
    return make("a", { href, class: "lost", title: "out of sync", "aria-label": `${id}, out of sync` }, String(id));
  }));
}

/** @type {Column<Partition>[]} */
export const PLACEMENT = [
  ["State", "", (it) => conditionPill(it.condition)],
  ["Leader", "", (it) => brokerLink(it.leader)],
  ["Replicas", "", replicas],
];

/** For partitions of several topics. @type {Column<Partition>[]} */
export const NAMED_PLACEMENT = [
  ["Topic", "name", (it) => topicLink(it.topic)],
  ["Partition", "number", (it) => String(it.partition)],
  ...PLACEMENT,
];
