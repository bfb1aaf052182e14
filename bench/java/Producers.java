import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Java's producer with the module's promises, and tuned for throughput. */
class Producers {
    static Producer<byte[], byte[]> open(String brokers, String codec, int batchSize) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", brokers);
        settings.put("acks", "all");
        settings.put("enable.idempotence", true);
        // Its default levels are the module's: lz4's fast mode, and 3 for zstd.
        settings.put("compression.type", codec);
        settings.put("linger.ms", 100);
        settings.put("batch.size", batchSize);
        settings.put("buffer.memory", 64 << 20);
        // The kernel then sizes the socket's buffer, as it does for the module.
        settings.put("send.buffer.bytes", -1);
        settings.put("enable.metrics.push", false);
        settings.put("metric.reporters", "");
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }
}
