// One cluster and one open page, through the life of an incident. The tests build on each other.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, openSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Kafka, Partitioners, logLevel } from "kafkajs";
import { chromium } from "playwright-core";

const PATIENCE_MS = 120_000;
const HOSTILE = `<img src=x onerror="document.title='owned'"></td>`;
const { CHROMIUM, INTEROP_BINARY = "", INTEROP_PORT, SCREENSHOTS } = process.env;
const IDS = [1, 2, 3];

/** @param {number} id @param {number} offset */
const address = (id, offset) => `127.0.0.1:${Number(INTEROP_PORT) + 10 * id + offset}`;
/** @param {number} id */
const site = (id) => `http://${address(id, 2)}/`;

/** @param {number} id @param {string} more Flags. */
function startNode(id, more) {
  mkdirSync(`node-${id}`);
  const flags = `--node-id ${id} --listen ${address(id, 0)} --http ${address(id, 2)} ${more}
    --data-dir node-${id}/data --shards 2 --memory 256MiB --set broker.rack=rack-${id}
    --set offsets.topic.num.partitions=1 --set broker.session.timeout.ms=15000`;
  const node = spawn(INTEROP_BINARY, ["serve", ...flags.split(/\s+/)], {
    stdio: ["ignore", "ignore", openSync(`node-${id}/output.log`, "a")],
  });
  process.on("exit", () => node.kill("SIGKILL"));
  return node;
}

/** @template T @param {() => Promise<T>} attempt */
async function eventually(attempt) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(200)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

const voters = IDS.map((id) => `${id}@${address(id, 1)}`).join(",");
const nodes = IDS.map((id) => startNode(id, `--voters ${voters}`));
for (const id of IDS) await eventually(async () => assert((await fetch(`${site(id)}health/ready`)).ok));

const kafka = new Kafka({ brokers: IDS.map((id) => address(id, 0)), logLevel: logLevel.NOTHING });
const admin = kafka.admin();
const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
for (const [topic, numPartitions, replicationFactor] of /** @type {const} */ ([
  ["orders", 3, 3],
  ["payments", 6, 3],
  ["wide", 10_000, 1],
])) {
  await eventually(() => admin.createTopics({ topics: [{ topic, numPartitions, replicationFactor }], waitForLeaders: false }));
}
await producer.connect();
await eventually(() => producer.send({ topic: "orders", messages: Array(1500).fill({ partition: 0, value: "x" }) }));
const ordersEnd = await eventually(async () => {
  const offsets = await admin.fetchTopicOffsets("orders");
  return Number(offsets.find((it) => it.partition === 0)?.high);
});

// KafkaJS commits only as a member.
for (const [groupId, behind] of /** @type {const} */ ([["billing", 1234], [HOSTILE, 7]])) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100 });
  await eventually(() => consumer.subscribe({ topic: "orders" }));
  await consumer.run({ autoCommit: false, eachBatch: async () => {} });
  await eventually(() => consumer.commitOffsets([{ topic: "orders", partition: 0, offset: String(ordersEnd - behind) }]));
  await consumer.disconnect();
}
const [offsetsTopic] = (await admin.fetchTopicMetadata({ topics: ["__consumer_offsets"] })).topics;
const watched = offsetsTopic.partitions[0].leader;
const other = (watched % 3) + 1;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const page = await browser.newPage({ viewport: { width: 1360, height: 900 } });
page.setDefaultTimeout(PATIENCE_MS);
/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(site(watched)) || faults.push(request.url()));
await page.goto(site(watched));

after(async () => {
  await browser.close();
  nodes.forEach((node) => node.kill("SIGKILL"));
  await Promise.all([admin.disconnect(), producer.disconnect()]);
});

/** The text of each cell in a section's table. @param {string} section */
const table = (section) =>
  page.$$eval(`#${section} tbody tr`, (rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent ?? "")));

/** @param {string} selector @param {RegExp} text */
const shows = (selector, text) => eventually(async () => assert.match((await page.textContent(selector)) ?? "", text));

/** @param {string} name */
const picture = async (name) => SCREENSHOTS && page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });

test("it lists the brokers, the shards and each partition's leader and ISR", async () => {
  await shows("#health", /^ready$/);
  await eventually(async () => {
    const brokers = await table("brokers");
    assert.deepEqual(brokers.map((row) => row.slice(1, 4)), IDS.map((id) => ["active", address(id, 0), `rack-${id}`]));
    assert.equal(brokers.filter((row) => row[4] === "controller").length, 1);
    assert.equal((await table("shards")).length, 2);
    const [orders] = (await admin.fetchTopicMetadata({ topics: ["orders"] })).topics;
    const { leader, replicas = [], isr } = orders.partitions.find((it) => it.partitionId === 0) ?? assert.fail();
    const [row] = await table("partitions");
    assert.deepEqual(row.slice(0, 6), ["orders", "0", "healthy", String(leader), replicas.join(""), isr.join("")]);
    assert.equal(row[8], ordersEnd.toLocaleString("en"));
  });
});

test("it gives each group's lag, and a name stays text", async () => {
  await eventually(async () => {
    const lags = (await table("groups")).map((row) => [row[0], row[3], row[5]]);
    assert.deepEqual(lags, [["billing", "orders", "1,234"], [HOSTILE, "orders", "7"]]);
  });
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.title(), `Skidway node ${watched}`);
});

test("throughput follows the traffic", async () => {
  const messages = [0, 1, 2, 3, 4, 5].map((partition) => ({ partition, value: "x".repeat(20_000) }));
  await eventually(async () => {
    await producer.send({ topic: "payments", messages });
    assert.match((await page.textContent("#tiles > :first-child dd")) ?? "", /[KM]iB\/s/);
    assert.match((await table("topics"))[1].join(), /^payments,.*[KM]iB\/s/);
    assert((await page.getAttribute("#line-in", "points"))?.split(" ").at(SCREENSHOTS ? 20 : 1));
  });
  await picture("healthy");
  await shows("#tiles > :first-child dd", /^0 B\/s$/);
});

test("ten thousand partitions are paged and filtered, and a poll stays small", async () => {
  await shows("#partitions nav", /^1–15 of 10,010/);
  await page.fill("#filter", "WIDE");
  await shows("#partitions nav", /^1–15 of 10,000/);
  await page.click("#partitions [aria-label=Last]");
  await shows("#partitions tbody tr:last-child", /^wide9999/);
  await page.click("#partitions [aria-label=Previous]");
  await shows("#partitions nav", /^9,976–9,990/);
  assert((await (await fetch(`${site(watched)}status.json`)).text()).length < 20_000);
  await page.fill("#filter", "<img src=x");
  await shows("#topics tbody", /Nothing matches/);
  assert.deepEqual((await table("groups")).map((row) => row[0]), [HOSTILE]);
  await page.fill("#filter", "");
});

test("a lost broker's partitions come first", async () => {
  nodes[other - 1].kill("SIGTERM");
  await once(nodes[other - 1], "exit");
  await shows(`#brokers tbody tr:nth-child(${other})`, /fenced/);
  await shows("#tiles", /3,33\d offline, 10 out of sync/);
  await shows("#partitions tbody tr", /^wide\d+offline/);
  await page.emulateMedia({ colorScheme: "dark" });
  await picture("degraded");
});

test("it fits a phone", async () => {
  await page.setViewportSize({ width: 390, height: 800 });
  await picture("phone");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});

test("it says when its node is gone, and has loaded nothing from elsewhere", async () => {
  nodes[watched - 1].kill("SIGKILL");
  await shows("#health", /no answer/);
  assert.deepEqual(faults, []);
});

test("with an authorizer it takes a login, and shows what that user may describe", async (context) => {
  const [id, password] = [4, "pencil"];
  writeFileSync("users", `alice=${password}\n`);
  const node = startNode(id, `--set sasl.first.users.file=users --set super.users=User:ANONYMOUS
    --set authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer`);
  const root = new Kafka({ brokers: [address(id, 0)], logLevel: logLevel.NOTHING }).admin();
  context.after(() => root.disconnect().finally(() => node.kill("SIGKILL")));
  await eventually(async () => assert((await fetch(`${site(id)}health/ready`)).ok));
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
    await tab.close();
  }
});
