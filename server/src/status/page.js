// Polls status.json and draws it. Names reach the page only as text nodes.

/**
 * @typedef {"offline" | "belowMinIsr" | "underReplicated" | "moving" | "healthy"} Condition
 * @typedef {Record<string, number>} Shard Its metrics, by name.
 * @typedef {{id: number, address: ?string, rack: ?string, state: ?string, votes: boolean,
 *   replicas: number, leaders: number}} Broker
 * @typedef {{name: string, condition: Condition, affected: number, partitions: number, replicas: number,
 *   bytes: number, producedRecords: number, producedBytes: number, fetchedBytes: number}} Topic
 * @typedef {{topic: string, index: number, condition: Condition, leader: ?number, replicas: number[],
 *   isr: number[], here: ?{shard: number, start: number, highWatermark: number, bytes: number}}} Partition
 * @typedef {{id: string, protocol: string, state: string, members: number,
 *   offsets: ?{topic: string, lag: number, unseen: number}}} Group
 * @typedef {{at: number, id: ?string, controller: ?number, disk: ?{size: number, available: number},
 *   failedDisks: number, partitionCount: number, offline: number, underReplicated: number, brokers: Broker[],
 *   topics: Page<Topic>, partitions: Page<Partition>, groups: Page<Group>}} Cluster
 * @typedef {{at: number, node: number, version: string, live: boolean, waitingFor: ?string,
 *   residentBytes: number, memoryBudget: number, shards: Shard[], cluster: ?Cluster}} Status
 * @typedef {"topics" | "partitions" | "groups"} Paged
 * @typedef {Node | string} Content
 */
/** @template Row @typedef {{total: number, page: number, last: number, first: number, rows: Row[]}} Page */
/** @template Row @typedef {[heading: string, style: string, cell: (row: Row) => Content | Content[]]} Column */

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const PLOT_SECONDS = 120;
const NONE = "–";

/** @type {Record<Condition, [style: string, text: string]>} */
const CONDITIONS = {
  offline: ["bad", "offline"],
  belowMinIsr: ["bad", "below minimum ISR"],
  underReplicated: ["warn", "under-replicated"],
  moving: ["in", "moving"],
  healthy: ["good", "healthy"],
};

/** Turns counters into rates, from one reading of each to the next. */
class Rates {
  /** @type {Map<string, {at: number, value: number, rate: ?number}>} */
  #readings = new Map();

  /** @param {string} key @param {number} at @param {number} value */
  of(key, at, value) {
    const last = this.#readings.get(key);
    // A short step, as when a page is turned, would give a wild figure.
    if (last && at >= last.at && at - last.at < 0.5) return last.rate;
    const rate = last && at > last.at && value >= last.value ? (value - last.value) / (at - last.at) : null;
    this.#readings.set(key, { at, value, rate });
    return rate;
  }

  /** @param {number} now */
  forgetOld(now) {
    for (const [key, { at }] of this.#readings) if (now - at > 15) this.#readings.delete(key);
  }
}

const rates = new Rates();
/** @type {Record<Paged, number>} */
const pages = { topics: 0, partitions: 0, groups: 0 };
/** @type {{at: number, produced: number, consumed: number}[]} */
let plotted = [];
let polls = 0;
let timer = 0;

/** @param {string} selector */
function find(selector) {
  const found = document.querySelector(selector);
  if (!found) throw new Error(`The page has no ${selector}.`);
  return found;
}

const filter = /** @type {HTMLInputElement} */ (find("#filter"));

/** @param {string} tag @param {string} style @param {Content[]} children */
function make(tag, style, ...children) {
  const element = document.createElement(tag);
  if (style) element.className = style;
  element.append(...children);
  return element;
}

/**
 * Changes only what differs, so that selected text stays selected.
 * @param {Element} parent @param {Node[]} children
 */
function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {string} style @param {string} text */
const pill = (style, text) => make("span", `pill ${style}`, text);

/** @param {?number} [number] */
const count = (number) => (number == null ? NONE : Math.round(number).toLocaleString("en"));

/** @param {?number} [size] @param {string} [suffix] */
function bytes(size, suffix = "") {
  if (size == null) return NONE;
  const power = Math.min(Math.max(Math.floor(Math.log2(size) / 10), 0), 5);
  const scaled = size / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${Number(scaled.toFixed(power && scaled < 100 ? 1 : 0))} ${unit}${suffix}`;
}

/** @param {number} seconds */
function age(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @template Row @param {string} section @param {Row[]} rows @param {Column<Row>[]} columns */
function drawTable(section, rows, columns) {
  const head = make("tr", "", ...columns.map(([heading, style]) => make("th", style, heading)));
  const body = rows.map((row) => make("tr", "", ...columns.map(([, style, cell]) => make("td", style, ...[cell(row)].flat()))));
  const nothing = make("td", "quiet", filter.value && section in pages ? "Nothing matches the filter." : "None.");
  nothing.setAttribute("colspan", String(columns.length));
  if (!body.length) body.push(make("tr", "", nothing));
  update(find(`#${section} table`), [make("thead", "", head), make("tbody", "", ...body)]);
}

/** @template Row @param {Paged} section @param {Page<Row>} page @param {Column<Row>[]} columns */
function drawPage(section, { total, page, last, first, rows }, columns) {
  drawTable(section, rows, columns);
  /** @param {string} text @param {string} label @param {boolean} atEnd @param {(page: number) => number} turn */
  const button = (text, label, atEnd, turn) => {
    const element = make("button", "", text);
    element.ariaLabel = label;
    element.toggleAttribute("disabled", atEnd);
    element.onclick = () => {
      pages[section] = turn(pages[section]);
      void poll();
    };
    return element;
  };
  pages[section] = page;
  const range = make("span", "", `${count(first + 1)}–${count(first + rows.length)} of ${count(total)}`);
  const buttons = [
    button("«", "First", page === 0, () => 0),
    button("‹", "Previous", page === 0, (from) => Math.max(from - 1, 0)),
    button("›", "Next", page === last, (from) => from + 1),
    // The node takes any page past the end for the last.
    button("»", "Last", page === last, () => 1e9),
  ];
  update(find(`#${section} nav`), last ? [range, ...buttons] : []);
}

/** @param {Status} status @param {string} metric */
const sum = (status, metric) => status.shards.reduce((total, shard) => total + shard[metric], 0);

/** @param {Status} status @param {string} metric */
const nodeRate = (status, metric) => rates.of(metric, status.at, sum(status, metric));

/** @param {Status} status */
function drawHeader(status) {
  document.title = `Skidway node ${status.node}`;
  find("#node").textContent = `node ${status.node}`;
  const trouble = !status.live ? "stuck" : sum(status, "disk_full") ? "disk full: refusing records" : status.cluster?.failedDisks ? "a disk has failed" : null;
  update(find("#health"), [trouble ? pill("bad", trouble) : status.waitingFor ? pill("warn", status.waitingFor) : pill("good", "ready")]);
  const about = [`version ${status.version}`, `up ${age(status.at)}`, status.cluster?.id && `cluster ${status.cluster.id}`];
  update(find("#about"), [new Text(about.filter(Boolean).join(" · "))]);
}

/** @param {Status} status */
function drawTiles(status) {
  /** @param {string} title @param {string} figure @param {string} note @param {string} [style] */
  const tile = (title, figure, note, style = "quiet") => make("div", "", make("dt", "", title), make("dd", "", figure), make("dd", style, note));
  const { offline = 0, underReplicated = 0, partitionCount, disk } = status.cluster ?? {};
  const troubles = [offline && `${count(offline)} offline`, underReplicated && `${count(underReplicated)} out of sync`];
  const style = offline ? "bad" : underReplicated ? "warn" : "good";
  update(find("#tiles"), [
    tile("Produced", bytes(nodeRate(status, "produced_bytes"), "/s"), `${count(nodeRate(status, "produced_records"))} records/s`),
    tile("Consumed", bytes(nodeRate(status, "fetched_bytes"), "/s"), `${count(nodeRate(status, "fetch_requests"))} fetches/s`),
    tile("Requests", `${count(nodeRate(status, "requests"))}/s`, `${count(sum(status, "connections"))} connections`),
    tile("Partitions", count(partitionCount), troubles.filter(Boolean).join(", ") || (partitionCount ? "all in sync" : ""), style),
    tile("Memory", bytes(status.residentBytes), `budget ${bytes(status.memoryBudget)}`),
    tile("Free disk", bytes(disk?.available), `of ${bytes(disk?.size)}`, sum(status, "disk_full") ? "bad" : "quiet"),
  ]);
}

/** @param {Status} status */
function drawPlot(status) {
  const { at } = status;
  const [produced, consumed] = [nodeRate(status, "produced_bytes"), nodeRate(status, "fetched_bytes")];
  plotted = plotted.filter((point) => point.at <= at && at - point.at <= PLOT_SECONDS);
  if (produced !== null && consumed !== null) plotted.push({ at, produced, consumed });
  const peak = Math.max(1024, ...plotted.flatMap((point) => [point.produced, point.consumed]));
  const top = 2 ** Math.ceil(Math.log2(peak));
  /** @param {"produced" | "consumed"} key */
  const points = (key) => plotted.map((point) => `${PLOT_SECONDS - (at - point.at)},${100 - (100 * point[key]) / top}`).join(" ");
  find("#line-in").setAttribute("points", points("produced"));
  find("#line-out").setAttribute("points", points("consumed"));
  find("#scale-top").textContent = bytes(top, "/s");
  find("#scale-middle").textContent = bytes(top / 2, "/s");
}

/** @param {Status} status */
function drawShards({ at, shards }) {
  /** @param {number} index @param {string} metric */
  const rate = (index, metric) => rates.of(`${index} ${metric}`, at, shards[index][metric]);
  /** @param {number} index */
  const load = (index) => {
    const share = Math.min(rate(index, "busy_seconds") ?? 0, 1);
    const meter = Object.assign(document.createElement("meter"), { value: share, low: 0.7, high: 0.9, optimum: 0 });
    return [meter, `${Math.round(100 * share)}%`];
  };
  drawTable("shards", [...shards.keys()], [
    ["Shard", "", String],
    ["Load", "", load],
    ["Stalls", "number", (it) => count(shards[it].stalls)],
    ["Clients", "number", (it) => count(shards[it].connections)],
    ["Replicas", "number", (it) => count(shards[it].partitions)],
    ["Produced", "number", (it) => bytes(rate(it, "produced_bytes"), "/s")],
    ["Consumed", "number", (it) => bytes(rate(it, "fetched_bytes"), "/s")],
  ]);
}

/** @param {Cluster} cluster @param {number} self */
function drawCluster({ at, controller, brokers, topics, groups, partitions }, self) {
  drawTable("brokers", brokers, [
    ["Node", "", (it) => [String(it.id), make("small", "", it.id === self ? " this" : "")]],
    ["State", "", (it) => (it.state ? pill({ active: "good", fenced: "bad" }[it.state] ?? "warn", it.state) : NONE)],
    ["Address", "", (it) => it.address ?? NONE],
    ["Rack", "", (it) => it.rack ?? NONE],
    ["Quorum", "", (it) => (it.id === controller ? "controller" : it.votes ? "voter" : NONE)],
    ["Leaders", "number", (it) => count(it.leaders)],
    ["Replicas", "number", (it) => count(it.replicas)],
  ]);
  /** @param {Topic} topic @param {"producedRecords" | "producedBytes" | "fetchedBytes"} key */
  const rate = (topic, key) => rates.of(`${key} of ${topic.name}`, at, topic[key]);
  drawPage("topics", topics, [
    ["Topic", "name", (it) => it.name],
    ["State", "", (it) => [pill(...CONDITIONS[it.condition]), make("small", "", it.affected < it.partitions ? ` in ${count(it.affected)}` : "")]],
    ["Partitions", "number", (it) => count(it.partitions)],
    ["Replicas", "number", (it) => count(it.replicas)],
    ["Size", "number", (it) => bytes(it.bytes)],
    ["Records/s", "number", (it) => count(rate(it, "producedRecords"))],
    ["Produced", "number", (it) => bytes(rate(it, "producedBytes"), "/s")],
    ["Consumed", "number", (it) => bytes(rate(it, "fetchedBytes"), "/s")],
  ]);
  /** @param {Group} group */
  const lag = ({ offsets }) => [
    make("small", "", offsets?.unseen ? `without ${count(offsets.unseen)} silent partitions: ` : ""),
    count(offsets?.lag),
  ];
  drawPage("groups", groups, [
    ["Group", "name", (it) => it.id],
    ["State", "", (it) => pill({ Stable: "good", Empty: "quiet" }[it.state] ?? "warn", it.state)],
    ["Protocol", "", (it) => it.protocol],
    ["Topic", "name", (it) => it.offsets?.topic ?? NONE],
    ["Members", "number", (it) => count(it.members)],
    ["Lag", "number", lag],
  ]);
  drawPage("partitions", partitions, [
    ["Topic", "name", (it) => it.topic],
    ["Partition", "number", (it) => String(it.index)],
    ["State", "", (it) => pill(...CONDITIONS[it.condition])],
    ["Leader", "", (it) => String(it.leader ?? NONE)],
    ["Replicas", "", (it) => it.replicas.map((id) => make("span", it.isr.includes(id) ? "node" : "node bad", String(id)))],
    ["ISR", "", (it) => it.isr.map((id) => make("span", "node", String(id)))],
    ["Shard here", "number", (it) => count(it.here?.shard)],
    ["Start", "number", (it) => count(it.here?.start)],
    ["High watermark", "number", (it) => count(it.here?.highWatermark)],
    ["Size", "number", (it) => bytes(it.here?.bytes)],
  ]);
}

/** @returns {Promise<?Status | "refused">} */
async function load() {
  // A relative address would inherit a password in the page's own, which fetch refuses.
  const url = new URL("status.json", location.origin + location.pathname);
  url.searchParams.set("filter", filter.value);
  for (const [section, page] of Object.entries(pages)) url.searchParams.set(section, String(page));
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.status === 401 ? "refused" : await response.json();
  } catch {
    return null;
  }
}

async function poll() {
  clearTimeout(timer);
  const number = ++polls;
  const status = await load();
  if (number !== polls) return;
  find("main").classList.toggle("stale", !status || status === "refused");
  // Each further poll would have the browser ask for a password.
  if (status === "refused") return update(find("#health"), [pill("bad", "not logged in: reload the page")]);
  // A tab that nobody sees costs the node nothing.
  if (!document.hidden) timer = window.setTimeout(poll, POLL_MS);
  if (!status) return update(find("#health"), [pill("bad", "no answer: trying again")]);
  drawHeader(status);
  drawTiles(status);
  drawPlot(status);
  drawShards(status);
  if (status.cluster) drawCluster(status.cluster, status.node);
  rates.forgetOld(status.at);
}

filter.addEventListener("input", () => {
  pages.topics = pages.partitions = pages.groups = 0;
  void poll();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
void poll();
