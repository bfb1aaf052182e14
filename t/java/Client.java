import java.io.*;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** `write BROKERS TOPIC` takes keys from standard input; `read BROKERS TOPIC...` prints values. */
public class Client {
    public static void main(String[] arguments) throws Exception {
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[1]);
        for (String topic : Arrays.copyOfRange(arguments, 2, arguments.length)) {
            if (arguments[0].equals("write")) write(settings, topic);
            else read(settings, topic);
        }
    }

    static void write(Properties settings, String topic) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String key; (key = input.readLine()) != null; ) {
                producer.send(new ProducerRecord<>(topic, key, "-")).get();
            }
        }
    }

    static void read(Properties settings, String topic) throws Exception {
        settings.put("enable.auto.commit", "false");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            for (var info : consumer.partitionsFor(topic)) {
                var partition = new TopicPartition(topic, info.partition());
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                while (consumer.position(partition) < end) {
                    for (var record : poll(consumer)) System.out.println(topic + " " + record.value());
                }
            }
        }
    }

    /** No one form of poll exists in every version that the tests run against. */
    @SuppressWarnings("unchecked")
    static ConsumerRecords<String, String> poll(Consumer<String, String> consumer) throws Exception {
        Object records;
        try {
            records = Consumer.class.getMethod("poll", Duration.class).invoke(consumer, Duration.ofSeconds(1));
        } catch (NoSuchMethodException old) {
            records = Consumer.class.getMethod("poll", long.class).invoke(consumer, 1000);
        }
        return (ConsumerRecords<String, String>) records;
    }
}
