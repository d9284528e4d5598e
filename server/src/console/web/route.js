// Each view's address. It is in the fragment, so that the console works under any path of a proxy.

/** @import { Route } from "./types.js" */
/** @typedef {Record<string, string | number | null>} Changes A parameter that is null is left out. */

/** @returns {Route} */
export function currentRoute() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { path, parameters: new URLSearchParams(query) };
}

/** @param {string} path @param {Changes} [changes] @param {URLSearchParams} [from] */
export function address(path, changes = {}, from = undefined) {
  const parameters = new URLSearchParams(from);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, String(value));
  }
  return `#/${path}${parameters.size ? `?${parameters}` : ""}`;
}

/** The same view, with some other parameters. @param {Route} route @param {Changes} changes */
export const changed = (route, changes) => address(route.path, changes, route.parameters);

/** The first page of the same view, with the values in a form. @param {Route} route @param {HTMLFormElement} form */
export function submitted(route, form) {
  /** @type {Changes} */
  const changes = { page: null, before: null };
  for (const field of form.querySelectorAll("input, select")) {
    const { name, type, value } = /** @type {HTMLInputElement} */ (field);
    changes[name] = value ? (type === "datetime-local" ? new Date(value).getTime() : value) : null;
  }
  return changed(route, changes);
}
