// Keys, values and headers.

/** @import { Excerpt } from "../types.js" */
import { make, preformatted } from "../dom.js";
import { bytes, count, plural, shorten } from "../format.js";
import { card, quiet, remark } from "../widgets.js";

/** Each character that is spelled out is an element, and a browser is slow with very many. */
const MOST_SPELLED_OUT = 5000;
const MOST_INDENTS = 32;

/** @param {string} hex */
const pairs = (hex) => hex.match(/../g) ?? [];

/** The start of it, on one line. @param {?Excerpt} excerpt @param {number} most Characters. */
export function preview(excerpt, most) {
  if (!excerpt) return quiet("null");
  const { size, shown, text, hex = "" } = excerpt;
  if (size === 0) return quiet("(empty)");
  const line = text ?? pairs(hex).join(" ");
  const note = [text === undefined && "binary", (line.length > most || shown < size) && bytes(size)].filter(Boolean).join(", ");
  const start = shorten(line, most) + (line.length <= most && shown < size ? "…" : "");
  return [make("bdi", { class: "mono", dir: "ltr" }, start), note && make("small", "", ` ${note}`)];
}

/**
 * Indents a JSON object or array. It keeps each token as it is, since parsing would round large numbers.
 * @param {string} text
 */
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MOST_INDENTS))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token.trim();
  });
}

/** Sixteen bytes a line: their place, their digits, and those that are ASCII. @param {string} hex */
function dump(hex) {
  return (hex.match(/.{1,32}/g) ?? []).map((digits, line) => {
    const row = pairs(digits);
    const ascii = row.map((pair) => String.fromCharCode(parseInt(pair, 16)).replace(/[^ -~]/, ".")).join("");
    return `${(16 * line).toString(16).padStart(6, "0")}  ${row.join(" ").padEnd(47)}  ${ascii}`;
  }).join("\n");
}

/** What binary data may be, if it was written by a common serializer. @param {Excerpt} excerpt */
function guess({ size, hex = "" }) {
  if (size === 4 || size === 8) return `As a big-endian integer it is ${BigInt.asIntN(8 * size, BigInt(`0x${hex}`))}.`;
  return size > 5 && hex.startsWith("0000") && `If it was written with a schema registry, its schema id is ${parseInt(hex.slice(2, 10), 16)}.`;
}

/** @param {string} text */
function bounded(text) {
  const beyond = [...text.matchAll(/[^\P{C}\n\t]/gu)].at(MOST_SPELLED_OUT);
  return beyond ? text.slice(0, beyond.index) : text;
}

/** All that the node gave of it. @param {string} title @param {?Excerpt} excerpt @param {string} ifNull */
export function payloadCard(title, excerpt, ifNull) {
  const id = title.toLowerCase();
  if (!excerpt?.size) return card({ id, title }, remark(excerpt ? "It is empty." : ifNull));
  const { size, hex } = excerpt;
  const text = bounded(excerpt.text ?? "");
  const shown = hex === undefined ? new TextEncoder().encode(text).length : excerpt.shown;
  const json = shown === size ? indented(text) : null;
  const hint = hex !== undefined && guess(excerpt);
  return card(
    { id, title, note: `${hex === undefined ? (json ? "JSON" : "text") : "binary"}, ${plural(size, "byte")}` },
    shown < size && make("p", "warn", `Only the first ${count(shown)} bytes are shown. Read it all with skidway consume.`),
    hex === undefined ? preformatted("", json ?? text) : preformatted("hex", dump(hex)),
    hint && remark(hint),
  );
}
