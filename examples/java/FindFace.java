import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import tools.jackson.databind.json.JsonMapper;

/** Usage: FindFace 0.1,0.2,... [PARTITION:OFFSET]... Prints the matches as JSON. */
public class FindFace {
    record Search(double[] vector, String model, int k, List<long[]> after, long timeout_ms) {}

    static final Duration TIMEOUT = Duration.ofSeconds(30);

    public static void main(String[] args) throws Exception {
        var kafka = System.getenv().getOrDefault("FACELEAF_KAFKA", "127.0.0.1:9092");
        Map<String, Object> servers = Map.of("bootstrap.servers", kafka); // and your TLS and SASL properties
        var gallery = System.getenv().getOrDefault("FACELEAF_GALLERY", "faces");
        var model = System.getenv("EMBEDDING_MODEL"); // for a gallery that was created with --model
        var json = new JsonMapper();

        var vector = Arrays.stream(args[0].split(",")).mapToDouble(Double::parseDouble).toArray();
        var after = Arrays.stream(args).skip(1)
                .map(position -> Arrays.stream(position.split(":")).mapToLong(Long::parseLong).toArray())
                .toList();
        var request = json.writeValueAsString(new Search(vector, model, 3, after, TIMEOUT.toMillis()));

        // Each instance needs a group of its own, to see all replies. They are read as text and parsed only once they
        // are known to be ours, since other callers' replies may be msgpack.
        var inbox = new ContainerProperties(gallery + ".replies");
        inbox.setGroupId(gallery + ".replies." + UUID.randomUUID());
        var consumers = new DefaultKafkaConsumerFactory<>(servers, new StringDeserializer(), new StringDeserializer());
        var producers = new DefaultKafkaProducerFactory<>(servers, new StringSerializer(), new StringSerializer());
        var template = new ReplyingKafkaTemplate<>(producers, new KafkaMessageListenerContainer<>(consumers, inbox));
        template.setSharedReplyTopic(true);
        template.start(); // once for the life of a service
        try {
            if (!template.waitForAssignment(TIMEOUT)) {
                throw new IllegalStateException("cannot read " + gallery + ".replies");
            }
            var record = template.sendAndReceive(new ProducerRecord<>(gallery + ".search", request), TIMEOUT).get();
            var reply = json.readTree(record.value());
            if (reply.has("error")) {
                throw new IllegalStateException(reply.get("error").toString());
            }
            System.out.println(reply.get("matches"));
        } finally {
            template.stop();
            template.destroy();
            producers.destroy();
        }
    }
}
