// Usage: node add-face.js ID PERSON 0.1,0.2,... Prints the event's PARTITION:OFFSET.
import { Producer, stringSerializers } from "@platformatic/kafka";

const { FACELEAF_KAFKA: servers = "127.0.0.1:9092", FACELEAF_GALLERY: gallery = "faces", EMBEDDING_MODEL: model } = process.env;
const [id, person, numbers] = process.argv.slice(2);
const face = { id, person, vector: numbers.split(",").map(Number), model, seen_at: Date.now() };

const connection = { clientId: "add-face", bootstrapBrokers: servers.split(",") };
const producer = new Producer({ ...connection, serializers: stringSerializers, acks: -1 }); // -1: all replicas
try {
  const message = { topic: `${gallery}.events`, key: id, value: JSON.stringify(face) };
  const { offsets } = await producer.send({ messages: [message] });
  console.log(`${offsets[0].partition}:${offsets[0].offset}`);
} finally {
  await producer.close();
}
