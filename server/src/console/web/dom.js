// Making elements. A string reaches the page only as text nodes, with its invisible characters spelled out.

/** @import { Content } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

// Control characters, and those that reorder or hide text. Many scripts, and emoji, need the two joiners.
const INVISIBLE = /((?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|(?<![^\0-\x7f])[\u200c\u200d])/u;

/** @param {string} character */
function spell(character) {
  return { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character] ?? `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

/** For where there can be no elements, as in a title. @param {string} text */
export function printable(text) {
  return text.split(INVISIBLE).map((piece, index) => (index % 2 ? spell(piece) : piece)).join("");
}

/** @param {Content} content @returns {Node[]} */
function nodes(content) {
  if (!content) return [];
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (typeof content !== "string") return [content];
  return content.split(INVISIBLE).flatMap(/** @returns {Node[]} */ (piece, index) => {
    if (index % 2 === 0) return piece ? [new Text(piece)] : [];
    return [make("span", "escape", spell(piece))];
  });
}

/** @param {Element} element @param {string | Attributes} attributes @param {Content} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes || null } : attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @param {string} tag @param {string | Attributes} attributes A string is its classes. @param {Content[]} children */
export function make(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** As `make`, for SVG. @param {string} tag @param {string | Attributes} attributes @param {Content[]} children */
export function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Text that keeps its lines and tabs. @param {string} style @param {string} text */
export function preformatted(style, text) {
  return make("pre", style, text.split(/([\n\t][\n\t ]*)/).map((piece, index) => (index % 2 ? new Text(piece) : piece)));
}

/** @param {string} selector */
export function find(selector) {
  const found = document.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`The page has no ${selector}.`);
  return found;
}

/**
 * Changes only what differs, so that the focus, a selection and a table's scrolling all stay.
 * @param {Element} parent @param {Content} content
 */
export function update(parent, content) {
  const children = nodes(content);
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old instanceof Element && child instanceof Element && old.tagName === child.tagName) adapt(old, child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {Element} old @param {Element} wanted */
function adapt(old, wanted) {
  const value = wanted instanceof HTMLInputElement || wanted instanceof HTMLSelectElement ? wanted.value : null;
  if (old instanceof HTMLDetailsElement) wanted.toggleAttribute("open", old.open);
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  update(old, [...wanted.childNodes]);
  if (value !== null && "value" in old && old.value !== value) old.value = value;
}
