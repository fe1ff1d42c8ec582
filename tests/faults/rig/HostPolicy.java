import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Forbids topic settings, as hosted Kafka does. Only some of its refusals name the setting. */
public class HostPolicy implements CreateTopicPolicy {
    private static final Set<String> ALLOWED =
        Set.of("cleanup.policy", "retention.ms", "max.message.bytes", "message.timestamp.type");

    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        if (request.topic().startsWith("strict") && request.configs().containsKey("message.timestamp.type")) {
            throw new PolicyViolationException("message.timestamp.type cannot be set on this plan");
        }
        if (request.configs().containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms cannot be set on this plan");
        }
        if (!ALLOWED.containsAll(request.configs().keySet())) {
            throw new PolicyViolationException("Some of these settings are not allowed");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
