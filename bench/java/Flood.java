import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Java's side of the records a second to a distant broker.
 *
 * <p>usage: Flood LINES_FILE BROKERS CODEC TOPIC
 *
 * <p>On standard input, "warm" sends a warm-up, "start" begins to send the file's lines over and
 * over as fast as the producer takes them, and "stop" ends that and flushes. These, and any other
 * line, are answered with the number of records acknowledged. That for "stop" is of those sent.
 */
public class Flood {
    /** No batch may be larger than a broker takes by default. */
    private static final int BATCH_SIZE = 1_000_000;
    /** Its estimate of how well a topic compresses gains only half a percent with each batch. */
    private static final int WARM_UP_BATCHES = 300;
    private static final int LINES_IN_WARM_UP_BATCH = 1000;

    private final Producer<byte[], byte[]> producer;
    private final String topic;
    private final int partitions;
    private final byte[][] lines;
    private final AtomicLong acknowledged = new AtomicLong();
    private final Callback counter = (metadata, error) -> acknowledged.addAndGet(error == null ? 1 : 0);
    private volatile boolean isStopping;
    private long sent;

    private Flood(String[] arguments) throws Exception {
        var text = Files.readAllLines(Path.of(arguments[0]));
        lines = text.stream().map(line -> line.getBytes(StandardCharsets.UTF_8)).toArray(byte[][]::new);
        producer = Producers.open(arguments[1], arguments[2], BATCH_SIZE);
        topic = arguments[3];
        partitions = producer.partitionsFor(topic).size();
    }

    public static void main(String[] arguments) throws Exception {
        new Flood(arguments).serve();
    }

    private void serve() throws Exception {
        Thread sender = new Thread(() -> {
            while (!isStopping) {
                send();
            }
        });
        sender.setDaemon(true);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            if (line.equals("warm")) {
                warmUp();
            } else if (line.equals("start")) {
                sender.start();
            } else if (line.equals("stop")) {
                isStopping = true;
                sender.join();
                producer.flush();
            }
            System.out.println(isStopping ? sent : acknowledged.get());
        }
    }

    private void warmUp() {
        for (int batch = 0; batch < WARM_UP_BATCHES; batch++) {
            for (int line = 0; line < LINES_IN_WARM_UP_BATCH; line++) {
                send();
            }
            producer.flush();
        }
    }

    /**
     * The partitions take turns. Its own partitioner leaves tiny batches behind, which spoil its
     * estimate of compression, so that requests leave mostly empty.
     */
    private void send() {
        int partition = (int) (sent % partitions);
        byte[] line = lines[(int) (sent++ % lines.length)];
        producer.send(new ProducerRecord<>(topic, partition, null, line), counter);
    }
}
