// A member on KafkaJS. members.py describes its arguments and its output.
import { once } from "node:events";
import { Kafka, logLevel } from "kafkajs";

const [bootstrap, groupId, topic] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: bootstrap.split(","),
  logLevel: logLevel.ERROR,
  logCreator: () => (entry) => console.error(entry.log.message),
  retry: { initialRetryTime: 100, maxRetryTime: 500, retries: 30 },
});
const consumer = kafka.consumer({
  groupId,
  sessionTimeout: 6000,
  heartbeatInterval: 300,
  maxWaitTimeInMs: 200,
});

consumer.on(consumer.events.COMMIT_OFFSETS, ({ payload }) => {
  for (const { partition, offset } of payload.topics.flatMap((it) => it.partitions)) {
    console.log(`committed ${partition} ${offset} ${payload.groupGenerationId}`);
  }
});

/** @type {import("kafkajs").EachMessageHandler} */
async function eachMessage({ partition, message }) {
  console.log(`read ${partition} ${message.offset} ${message.value}`);
}

await consumer.subscribe({ topic, fromBeginning: true });
await consumer.run({ eachMessage });
await once(process.stdin, "data");
await consumer.disconnect();
process.exit();
