// Draws the view that the address names, and keeps it up to date.

/** @import { Cluster, View } from "./types.js" */
import { ApiError, get } from "./api.js";
import { find, make, printable, update } from "./dom.js";
import { plural } from "./format.js";
import { address, currentRoute, submitted } from "./route.js";
import { broker, brokers } from "./views/brokers.js";
import { clients } from "./views/clients.js";
import { events } from "./views/events.js";
import { group, groups } from "./views/groups.js";
import { noteThroughput, overview } from "./views/overview.js";
import { problemsOf, severity } from "./views/problems.js";
import { record, records } from "./views/records.js";
import { topic, topics } from "./views/topics.js";
import { excuse, heading, link, loginLink, name, notice, pill } from "./widgets.js";

const POLL_MS = 2000;
const TYPING_MS = 250;

const VIEWS = new Map(Object.entries({ "": overview, brokers, broker, topics, topic, records, record, groups, group, clients, events }));
const SECTIONS = { "": "Overview", brokers: "Brokers", topics: "Topics", groups: "Groups", clients: "Clients", events: "Events" };

/** @type {View} */
const unknown = {
  section: "none",
  title: () => "No such page",
  head: () => heading("No such page"),
  body: async () => notice("quiet", "The console has no page at this address. ", link(address(""), "Go to the overview")),
};

let route = currentRoute();
let view = unknown;
/** Counts the polls, so that a late answer cannot replace a newer one. */
let polls = 0;
let isPaused = false;
/** Whether the view needs no further poll. */
let isSettled = false;
let [pollTimer, typingTimer] = [0, 0];

/** @param {Cluster} cluster */
function drawFrame(cluster) {
  const problems = problemsOf(cluster);
  const state = problems.length ? pill(severity(problems), plural(problems.length, "problem")) : pill("good", "Healthy");
  update(find("#health"), link(address(""), state));
  update(find("#about"), [
    make("div", "", `Node ${cluster.node} · version ${cluster.version}`),
    cluster.user && make("div", "", name(cluster.user)),
    cluster.admission?.status === 401 && loginLink(),
  ]);
}

/** @param {unknown} error */
function asApiError(error) {
  if (error instanceof ApiError) return error;
  throw error;
}

/** @param {number} number @param {Promise<Cluster>} cluster */
async function drawView(number, cluster) {
  const outcome = await view.body(route, cluster).then((content) => ({ content }), asApiError);
  if (number !== polls) return;
  const failure = outcome instanceof ApiError ? outcome : null;
  // What was drawn stays, dimmed, while the fault may pass.
  const mayPass = failure !== null && (failure.status === 0 || failure.status >= 500);
  // After a 401, each further poll would have the browser ask for a password.
  isSettled = failure?.status === 401 || (!mayPass && (view.isStill?.(route) ?? false));
  update(find("#failure"), failure && notice(mayPass ? "bad" : "warn", excuse({ error: failure.message, status: failure.status })));
  find("#view").classList.toggle("stale", mayPass);
  find("#view").removeAttribute("aria-busy");
  if (!mayPass) update(find("#view"), "content" in outcome && outcome.content);
}

async function poll() {
  clearTimeout(pollTimer);
  const [number, asked] = [++polls, get("cluster")];
  const drawn = isSettled || drawView(number, asked);
  const cluster = await asked.catch(asApiError);
  if (number !== polls) return;
  if (cluster instanceof ApiError) {
    update(find("#health"), pill("bad", cluster.status === 401 ? "Not logged in" : "No answer"));
    if (cluster.status === 401) return;
  } else {
    noteThroughput(cluster);
    drawFrame(cluster);
  }
  await drawn;
  // A tab that nobody sees costs the cluster nothing.
  if (number === polls && !isPaused && !document.hidden) pollTimer = window.setTimeout(poll, POLL_MS);
}

/** @param {boolean} [isTyped] Whether the address came from the form, which then must not be redrawn. */
function open(isTyped = false) {
  clearTimeout(typingTimer);
  const [earlier, earlierTitle] = [route, view.title(route)];
  route = currentRoute();
  view = VIEWS.get(route.path) ?? unknown;
  document.title = printable(`${view.title(route)} · Skidway`);
  const sections = Object.entries(SECTIONS).map(([path, text]) =>
    make("a", { href: address(path), "aria-current": path === view.section && "page" }, text),
  );
  update(find("#sections"), sections);
  if (!isTyped) update(find("#head"), view.head(route));
  if (route.path !== earlier.path || view.title(route) !== earlierTitle) {
    for (const part of ["#view", "#failure"]) update(find(part), null);
    if (polls > 0 && !document.activeElement?.closest(".tabs")) find("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  find("#view").setAttribute("aria-busy", "true");
  isSettled = false;
  void poll();
}

/** @param {HTMLFormElement} form */
function apply(form) {
  const url = new URL(submitted(route, form), location.href);
  // Typing leaves one entry in the history, and not one for each letter.
  const replaces = url.hash === location.hash || (form.hasAttribute("data-live") && history.state?.isTyped);
  history[replaces ? "replaceState" : "pushState"]({ isTyped: true }, "", url);
  open(true);
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || !target.form) return;
  const { form } = target;
  const excluded = form.elements.namedItem(target.dataset.excludes ?? "");
  if (excluded instanceof HTMLInputElement) excluded.value = "";
  clearTimeout(typingTimer);
  if (form.hasAttribute("data-live")) typingTimer = window.setTimeout(() => apply(form), TYPING_MS);
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) apply(event.target);
});
document.addEventListener("click", ({ target }) => {
  // A link to the address that is open fires no other event, and asks for new data.
  if (target instanceof Element && target.closest("a")?.href === location.href) open();
});
document.addEventListener("keydown", (event) => {
  const filter = document.querySelector("input[name=filter]");
  const isPlain = !event.ctrlKey && !event.metaKey && !(event.target instanceof HTMLInputElement);
  if (event.key !== "/" || !isPlain || !(filter instanceof HTMLElement)) return;
  event.preventDefault();
  filter.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || isPaused || poll());
window.addEventListener("hashchange", () => open());
find("#skip").addEventListener("click", () => find("main").focus());
find("#pause").addEventListener("click", () => {
  isPaused = !isPaused;
  find("#pause").setAttribute("aria-pressed", String(isPaused));
  if (isPaused) clearTimeout(pollTimer);
  else void poll();
});
open();
