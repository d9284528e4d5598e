// Three nodes, with the topics, records and groups that the tests look at.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdirSync, openSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;
const { INTEROP_BINARY = "", INTEROP_PORT } = process.env;

export const PATIENCE_MS = 120_000;
export const IDS = [1, 2, 3];

/** Markup, what means something in an address, and characters that reorder or hide text. */
export const HOSTILE = `<img src=x onerror="document.title='owned'"></td>?a=1&b#%\u202egnp.exe\u200b\x1b[2J`;
export const HOSTILE_SHOWN = String.raw`<img src=x onerror="document.title='owned'"></td>?a=1&b#%\u{202e}gnp.exe\u{200b}\u{1b}[2J`;

/** @param {number} id @param {number} offset */
export const address = (id, offset) => `127.0.0.1:${Number(INTEROP_PORT) + 10 * id + offset}`;

/** @param {number} id */
export const site = (id) => `http://${address(id, 2)}/`;

/** @param {number[]} ids @param {string} clientId */
export const kafka = (ids, clientId) => new Kafka({ clientId, brokers: ids.map((id) => address(id, 0)), logLevel: logLevel.NOTHING });

/** @template T @param {() => Promise<T>} attempt */
export async function eventually(attempt) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(200)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** @param {number} id @param {string} more Flags. */
export function startNode(id, more) {
  mkdirSync(`node-${id}`);
  const flags = `--node-id ${id} --listen ${address(id, 0)} --http ${address(id, 2)} ${more}
    --data-dir node-${id}/data --shards 2 --memory 256MiB --set broker.rack=rack-${id}
    --set offsets.topic.num.partitions=3 --set transaction.state.log.num.partitions=1
    --set group.initial.rebalance.delay.ms=0 --set broker.session.timeout.ms=15000`;
  const node = spawn(INTEROP_BINARY, ["serve", ...flags.split(/\s+/)], {
    stdio: ["ignore", "ignore", openSync(`node-${id}/output.log`, "a")],
  });
  process.on("exit", () => node.kill("SIGKILL"));
  return node;
}

/** @param {number} id */
export const ready = (id) => eventually(async () => assert((await fetch(`${site(id)}health/ready`)).ok));

/** @param {import("kafkajs").Producer} producer */
async function writeOddRecords(producer) {
  const topic = "odd";
  const messages = [
    { key: HOSTILE, value: HOSTILE, headers: { [HOSTILE]: HOSTILE } },
    { key: "json", value: '{"id":12345678901234567890,"tags":[],"note":"a, \\"b\\": {c}"}', headers: { source: "shop", trace: "4bf92f35" } },
    { key: Buffer.from([0, 0, 0, 7]), value: Buffer.from([0, 0, 0, 0, 42, 0xff, 0x3c, 0x62, 0x3e]) },
    { key: "gone", value: null },
    { key: "large", value: "large ".repeat(100_000) },
  ];
  await eventually(() => producer.send({ topic, messages, compression: CompressionTypes.GZIP }));
  const ledger = kafka(IDS, "ledger").producer({ transactionalId: "ledger", maxInFlightRequests: 1, createPartitioner: Partitioners.DefaultPartitioner });
  await ledger.connect();
  for (const [value, end] of /** @type {const} */ ([["refunded", "abort"], ["paid", "commit"]])) {
    const transaction = await eventually(() => ledger.transaction());
    await transaction.send({ topic, messages: [{ value }] });
    await transaction[end]();
  }
  await ledger.disconnect();
}

/** A member that reads nothing, and has committed this offset. @param {string} groupId @param {string} clientId @param {number} offset */
async function joinGroup(groupId, clientId, offset) {
  const consumer = kafka(IDS, clientId).consumer({ groupId, maxWaitTimeInMs: 500 });
  await eventually(() => consumer.subscribe({ topic: "orders" }));
  await consumer.run({ autoCommit: false, eachBatch: async () => {} });
  await eventually(() => consumer.commitOffsets([{ topic: "orders", partition: 0, offset: String(offset) }]));
  return consumer;
}

/** @param {number} wide How many partitions the largest topic has. */
export async function startCluster(wide) {
  const voters = IDS.map((id) => `${id}@${address(id, 1)}`).join(",");
  const nodes = IDS.map((id) => startNode(id, `--voters ${voters}`));
  await Promise.all(IDS.map(ready));

  const admin = kafka(IDS, "operator").admin();
  /** @param {string} topic @param {number} numPartitions @param {number} replicationFactor */
  const create = (topic, numPartitions, replicationFactor) => {
    const configEntries = [{ name: "retention.ms", value: "86400000" }];
    return eventually(() => admin.createTopics({ topics: [{ topic, numPartitions, replicationFactor, configEntries }], waitForLeaders: false }));
  };
  await Promise.all([create("orders", 3, 3), create("payments", 6, 3), create("odd", 1, 3), create("doomed", 1, 1)]);
  await admin.deleteTopics({ topics: ["doomed"] });

  const producer = kafka(IDS, "shop").producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  // A record a second, up to now.
  const began = Math.floor(Date.now() / 1000) * 1000 - 1_500_000;
  const orders = Array.from({ length: 1500 }, (_, index) => {
    const value = JSON.stringify({ order: index, item: `SKU-${(index * 7919) % 1000}`, cents: (index * 613) % 20_000 });
    return { partition: 0, key: `customer-${index % 97}`, value, timestamp: String(began + 1000 * index) };
  });
  await eventually(() => admin.fetchTopicOffsets("orders"));
  await producer.send({ topic: "orders", messages: orders });
  const [billing, hostile] = await Promise.all([joinGroup("billing", "invoicer", 266), joinGroup(HOSTILE, HOSTILE, 1493), writeOddRecords(producer)]);
  await create("wide", wide, 1);
  return { nodes, admin, producer, consumers: [billing, hostile], began };
}
