// Requests to the node.

/** @import { Route, Routes } from "./types.js" */

const TIMEOUT_MS = 9000;

export class ApiError extends Error {
  /** @param {number} status 0 if the node did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @template {keyof Routes} Name
 * @param {Name} name @param {Record<string, string | number | null>} [parameters]
 * @returns {Promise<Routes[Name]>}
 */
export async function get(name, parameters = {}) {
  // A relative address would inherit a password in the page's own, which fetch refuses.
  const url = new URL(`api/${name}`, location.origin + location.pathname);
  for (const [key, value] of Object.entries(parameters)) if (value !== null) url.searchParams.set(key, String(value));
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const isJson = response.headers.get("content-type") === "application/json";
    body = isJson ? await response.json() : { error: (await response.text()).trim() };
  } catch {
    throw new ApiError(0, "this node does not answer: trying again");
  }
  if (!response.ok) throw new ApiError(response.status, body.error);
  return body;
}

/** Some of the parameters in the page's address. @param {Route} route @param {string[]} names */
export const pick = (route, ...names) => Object.fromEntries(names.map((name) => [name, route.parameters.get(name)]));
