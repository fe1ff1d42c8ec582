// Usage: node find-face.js 0.1,0.2,... [PARTITION:OFFSET]... Prints the matches as JSON.
import { randomUUID } from "node:crypto";
import { on } from "node:events";
import { Consumer, Producer, stringDeserializers, stringSerializers } from "@platformatic/kafka";

const { FACELEAF_KAFKA: servers = "127.0.0.1:9092", FACELEAF_GALLERY: gallery = "faces", EMBEDDING_MODEL: model } = process.env;
const [numbers, ...positions] = process.argv.slice(2);
const request = {
  vector: numbers.split(",").map(Number),
  model,
  k: 3,
  after: positions.map((position) => position.split(":").map(Number)),
  timeout_ms: 30_000,
};

const topic = `${gallery}.replies`;
const connection = { clientId: "find-face", bootstrapBrokers: servers.split(",") };
const producer = new Producer({ ...connection, serializers: stringSerializers });
// Each instance needs a group of its own, to see all replies.
const consumer = new Consumer({ ...connection, groupId: `${topic}.${randomUUID()}`, deserializers: stringDeserializers });
try {
  // Fix where to read from before asking, or a quick reply would be missed.
  const ends = (await consumer.listOffsets({ topics: [topic] })).get(topic);
  const offsets = ends.map((offset, partition) => ({ topic, partition, offset }));
  const replies = await consumer.consume({ topics: [topic], mode: "manual", offsets, autocommit: false, maxWaitTime: 250 });

  const id = randomUUID();
  const message = { topic: `${gallery}.search`, value: JSON.stringify(request), headers: { kafka_correlationId: id } };
  await producer.send({ messages: [message] });

  for await (const [record] of on(replies, "data", { signal: AbortSignal.timeout(request.timeout_ms) })) {
    if (record.headers.get("kafka_correlationId") !== id) continue; // another caller's, perhaps in msgpack
    const reply = JSON.parse(record.value);
    if (reply.error) throw new Error(`${reply.error.code}: ${reply.error.message}`);
    console.log(JSON.stringify(reply.matches));
    break;
  }
} finally {
  await Promise.all([producer.close(), consumer.close(true)]);
}
