// One cluster and one open page, through the life of an incident. The tests build on each other.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { HOSTILE, HOSTILE_SHOWN, IDS, PATIENCE_MS, address, eventually, kafka, ready, site, startCluster, startNode } from "./cluster.mjs";

const { CHROMIUM, SCREENSHOTS } = process.env;
const [WATCHED, OTHER] = IDS;

const [{ nodes, admin, producer, consumers, began }, browser] = await Promise.all([
  startCluster(10_000),
  chromium.launch({
    executablePath: CHROMIUM,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
  }),
]);
const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, timezoneId: "Asia/Tokyo" });
page.setDefaultTimeout(PATIENCE_MS);
/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(site(WATCHED)) || faults.push(request.url()));

const leave = () => Promise.all([admin, producer, ...consumers].map((client) => client.disconnect()));
after(async () => {
  await browser.close();
  nodes.forEach((node) => node.kill("SIGKILL"));
  await leave();
});

/** @param {string} route */
const visit = (route) => page.goto(`${site(WATCHED)}#/${route}`);

/** The text of each cell in a card's table. @param {string} card */
const table = (card) => page.$$eval(`#${card} tbody tr`, (rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));

/** Waits until some columns of a table have this text. @param {string} card @param {number[]} columns @param {string[][]} expected */
const lists = (card, columns, expected) =>
  eventually(async () => assert.deepEqual((await table(card)).map((row) => columns.map((index) => row[index])), expected));

/** @param {string} selector @param {RegExp} text */
const shows = (selector, text) => eventually(async () => assert.match((await page.textContent(selector)) ?? "", text));

/** @param {string} name */
const follow = (name) => page.getByRole("main").getByRole("link", { name, exact: true }).first().click();

/** Checks what must hold of every view. @param {string} name */
async function inspect(name) {
  assert.equal(await page.locator("main img").count(), 0);
  assert.doesNotMatch((await page.textContent("body")) + (await page.title()), /[\u202e\u200b\x1b]|^owned|undefined|NaN/);
  if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
  await page.setViewportSize({ width: 390, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, `${name} fits a phone`);
  await page.setViewportSize({ width: 1360, height: 900 });
}

test("the overview has every broker, and follows the traffic", async () => {
  await visit("");
  await lists("brokers", [0, 1, 2, 3], IDS.map((id) => [`Broker ${id}`, "active", address(id, 0), `rack-${id}`]));
  await shows(".tiles", /10,014 partitions/);
  const messages = [0, 1, 2, 3, 4, 5].map((partition) => ({ partition, value: "x".repeat(20_000) }));
  await eventually(async () => {
    await producer.send({ topic: "payments", messages });
    assert.match((await page.textContent(".tiles")) ?? "", /Produced[\d.]+ [KM]iB\/s/);
    assert.match((await table("topics"))[0].join(), /^payments,.*[KM]iB\/s/);
    assert((await page.getAttribute("#throughput polyline", "points"))?.includes(" "));
  });
  await inspect("overview");
});

test("the voters, and another broker's shards, disks and configs", async () => {
  await visit("brokers");
  await eventually(async () => assert.deepEqual((await table("voters")).map((row) => row[1]).sort(), ["active controller", "following", "following"]));
  await inspect("brokers");
  await follow(`Broker ${OTHER}`);
  await lists("shards", [0], [["0"], ["1"]]);
  await shows("#disks tbody", new RegExp(`node-${OTHER}/dataonline`));
  await inspect("broker");
  await follow("Configs");
  await page.fill("[name=filter]", "broker.rack");
  await lists("configs", [1, 2], [[`rack-${OTHER}`, "at start"]]);
});

test("the keyboard finds a topic, its partitions come in pages, and the back button works", async () => {
  await page.focus("#sections a:text-is('Topics')");
  await page.keyboard.press("Enter");
  await shows("#topics h2", /^6 topics/);
  await inspect("topics");
  await page.keyboard.press("/");
  await page.keyboard.type("WID");
  await lists("topics", [0, 2], [["wide", "10,000"]]);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows("#partitions nav", /^1–25 of 10,000/);
  await follow("Last");
  await shows("#partitions tbody tr:last-child", /^9999healthy/);
  await inspect("topic");
  await page.reload();
  await shows("#partitions nav", /^9,976–10,000/);
  await page.goBack();
  await shows("#partitions nav", /^1–25/);
  await page.goBack();
  await lists("topics", [0], [["wide"]]);
  assert.equal(await page.inputValue("[name=filter]"), "WID");
  for (const route of ["cluster", "topics", "topic?name=wide"]) {
    assert((await (await fetch(`${site(WATCHED)}api/${route}`)).text()).length < 20_000);
  }
  await visit("topic?name=orders&tab=configs");
  await shows("#configs tbody tr", /^retention\.ms.*8640000024 hthis topic$/);
  await inspect("configs");
  await follow("Groups");
  await lists("groups", [0], [["billing"], [HOSTILE_SHOWN]]);
});

test("a group's lag leads to its member, and to the records that it has not read", async () => {
  await visit("groups");
  await lists("groups", [0, 6], [["billing", "1,234"], [HOSTILE_SHOWN, "7"]]);
  await inspect("groups");
  await follow(HOSTILE_SHOWN);
  await lists("members", [0, 4], [[HOSTILE_SHOWN, "7"]]);
  assert.equal(await page.title(), `${HOSTILE_SHOWN} · Skidway`);
  await inspect("hostile-group");
  await page.goBack();
  await follow("billing");
  await shows("#partitions tbody tr", /^orders0invoicer2661,5002\d min1,234$/);
  await shows("#rebalance p", /\w/);
  await page.waitForSelector("#history polyline", { state: "attached" });
  await inspect("group");
  await follow("266");
  await shows("#records tbody tr", /^0266.*"order":266,/);
});

test("records come in pages, from a time, by a search, and as they arrive", async () => {
  /** @param {number} offset */
  const beginsAt = (offset) => eventually(async () => assert.equal((await table("records"))[0][1], String(offset)));
  await visit("records?topic=orders");
  await beginsAt(1499);
  await inspect("records");
  await follow("Older");
  await beginsAt(1474);
  await follow("Oldest");
  await beginsAt(0);
  await follow("Newer");
  await beginsAt(25);
  // A browser leaves out the seconds if there are none.
  const inTokyo = new Date(began + 700_000 + 9 * 3_600_000).toISOString().slice(0, 19).replace(/:00$/, "");
  await page.fill("[name=time]", inTokyo);
  await page.click("[type=submit]");
  await beginsAt(700);
  await page.fill("[name=filter]", '"order":1000,');
  await page.keyboard.press("Enter");
  await lists("records", [1], [["1000"]]);
  await visit("records?topic=orders&partition=1");
  await shows("#records", /There are no records/);
  await follow("Follow");
  await producer.send({ topic: "orders", messages: [{ partition: 1, value: "fresh" }] });
  await lists("records", [4], [["fresh"]]);
});

test("a record is shown as what it is, and never as markup", async () => {
  await visit("records?topic=odd&offset=0");
  await eventually(async () => {
    const values = (await table("records")).map((row) => row[4]);
    assert(values[0].startsWith(HOSTILE_SHOWN));
    const rest = [/^{"id"/, /^00 00 00 00 2a ff 3c 62 3e binary$/, /^tombstone$/, /… 586 KiB$/, /^aborted refunded$/, /^abort marker/, /^paid$/, /^commit marker/];
    rest.forEach((pattern, index) => assert.match(values[index + 1], pattern));
  });
  await inspect("odd-records");
  for (const [offset, text] of /** @type {const} */ ([
    [0, /Value.*<img src=x.*\\u{202e}/],
    [1, /gzip.*"id": 12345678901234567890,\n {2}"tags": \[\],\n {2}"note": "a, \\"b\\": {c}"\n}.*trace4bf92f35/s],
    [2, /integer it is 7\..*\.\.\.\.\*\.<b>.*schema id is 42/],
    [4, /Only the first 262,139 bytes/],
    [5, /Its transaction was aborted/],
    [99, /no record at this offset/],
  ])) {
    await visit(`record?topic=odd&partition=0&offset=${offset}`);
    await shows("#view", text);
    await inspect(`record-${offset}`);
  }
});

test("it finds a client, and who deleted a topic", async () => {
  await visit("clients");
  await shows("#clients tbody", /invoicer/);
  await inspect("clients");
  await page.fill("[name=filter]", HOSTILE.slice(0, 20));
  await page.selectOption("[name=by]", "client_id");
  await lists("clients", [0], [[HOSTILE_SHOWN]]);
  await visit("events");
  await shows("#events tbody", /audit/);
  await inspect("events");
  await page.selectOption("[name=only]", "audit");
  await page.fill("[name=filter]", "doomed");
  await shows("#events tbody tr", /auditdelete topic doomed by User:ANONYMOUS.*operator/);
  await visit(`topic?name=${encodeURIComponent(HOSTILE)}`);
  await shows("#failure", /no such topic/);
  await inspect("no-topic");
  await leave();
});

test("a broker that hangs is named, and a lost broker's partitions come first", async () => {
  await visit("topics");
  nodes[OTHER - 1].kill("SIGSTOP");
  await shows("#view", new RegExp(`This view is incomplete.*Broker ${OTHER}: .*payments`));
  nodes[OTHER - 1].kill("SIGCONT");
  nodes[OTHER - 1].kill("SIGTERM");
  await once(nodes[OTHER - 1], "exit");
  await shows("#topics tbody tr", /^wideoffline/);
  await page.click("#health a");
  await shows("#view > :first-child", new RegExp(`Broker ${OTHER} is fenced.*3,33\\d partitions have no leader.*14 partitions have a replica`));
  await shows("#troubled tbody tr", /^wide\d+offline/);
  await page.emulateMedia({ colorScheme: "dark" });
  await inspect("degraded");
  await follow("wide");
  await follow("Hide the healthy ones");
  await shows("#partitions nav", /^1–25 of 3,33\d/);
});

test("it says when its node is gone, and has loaded nothing from elsewhere", async () => {
  nodes[WATCHED - 1].kill("SIGKILL");
  await shows("#health", /No answer/);
  await shows("#failure", /does not answer/);
  assert.deepEqual(faults, []);
});

test("with an authorizer it takes a login, and shows what that user may see", async (context) => {
  const [id, password] = [4, "pencil"];
  writeFileSync("users", `alice=${password}\n`);
  const node = startNode(id, `--set sasl.first.users.file=users --set super.users=User:ANONYMOUS
    --set authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer`);
  const root = kafka([id], "operator").admin();
  context.after(() => root.disconnect().finally(() => node.kill("SIGKILL")));
  await ready(id);
  await root.createTopics({ topics: [{ topic: "orders" }, { topic: "secrets" }] });
  const describe = { resourceType: 2, resourcePatternType: 3, operation: 8, permissionType: 3 };
  await root.createAcls({ acl: [{ ...describe, resourceName: "orders", principal: "User:alice", host: "*" }] });
  assert.equal((await fetch(site(id))).status, 401);

  // The first is as if the user filled in the browser's dialog, and the second is a bookmark.
  for (const [httpCredentials, url] of /** @type {const} */ ([
    [{ username: "alice", password }, site(id)],
    [undefined, `http://alice:${password}@${address(id, 2)}/`],
  ])) {
    const tab = await browser.newPage({ httpCredentials });
    await tab.goto(url);
    await eventually(async () => assert.match((await tab.textContent("#topics")) ?? "", /orders/));
    assert.doesNotMatch(await tab.content(), /secrets/);
    for (const name of ["orders", "Records"]) await tab.getByRole("link", { name, exact: true }).click();
    await eventually(async () => assert.match((await tab.textContent("#failure")) ?? "", /User:alice lacks the permission Read/));
    await tab.close();
  }
});
