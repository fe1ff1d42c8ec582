import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Map;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import tools.jackson.databind.json.JsonMapper;

/** Usage: AddFace ID PERSON 0.1,0.2,... Prints the event's PARTITION:OFFSET. */
public class AddFace {
    record Upsert(String id, String person, byte[] vector, String model, long seen_at) {} // bytes go as base64

    public static void main(String[] args) throws Exception {
        var kafka = System.getenv().getOrDefault("FACELEAF_KAFKA", "127.0.0.1:9092");
        Map<String, Object> servers = Map.of("bootstrap.servers", kafka); // and your TLS and SASL properties
        var gallery = System.getenv().getOrDefault("FACELEAF_GALLERY", "faces");
        var model = System.getenv("EMBEDDING_MODEL"); // for a gallery that was created with --model

        var numbers = args[2].split(",");
        var vector = ByteBuffer.allocate(4 * numbers.length).order(ByteOrder.LITTLE_ENDIAN); // not Java's default
        for (var number : numbers) {
            vector.putFloat(Float.parseFloat(number));
        }
        var face = new Upsert(args[0], args[1], vector.array(), model, System.currentTimeMillis());

        var producers = new DefaultKafkaProducerFactory<>(servers, new StringSerializer(), new StringSerializer());
        try {
            var sent = new KafkaTemplate<>(producers)
                    .send(gallery + ".events", face.id(), new JsonMapper().writeValueAsString(face))
                    .get()
                    .getRecordMetadata();
            System.out.println(sent.partition() + ":" + sent.offset());
        } finally {
            producers.destroy();
        }
    }
}
