import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Java's side of the records per CPU second.
 *
 * <p>usage: Produce TEXT_FILE BROKERS CODEC
 *
 * <p>For each line "RECORD_LENGTH COUNT BURST BATCH_SIZE" on standard input, it sends COUNT records
 * of the file, flushes after each BURST of them, and answers with the milliseconds that the JIT has
 * worked so far.
 */
public class Produce {
    public static void main(String[] arguments) throws Exception {
        byte[] text = Files.readAllBytes(Path.of(arguments[0]));
        Map<Integer, byte[][]> values = new HashMap<>();
        // All tunings share one JVM, and so one warm-up.
        Map<Integer, Producer<byte[], byte[]>> producers = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            int[] order = Arrays.stream(line.split(" ")).mapToInt(Integer::parseInt).toArray();
            var producer = producers.computeIfAbsent(order[3], size -> Producers.open(arguments[1], arguments[2], size));
            byte[][] records = values.computeIfAbsent(order[0], length -> cut(text, length));
            for (int first = 0; first < order[1]; first += order[2]) {
                sendBurst(producer, records, first, Math.min(first + order[2], order[1]));
            }
            System.out.println(ManagementFactory.getCompilationMXBean().getTotalCompilationTime());
        }
    }

    /** A callback would cost it more. The sink's count shows whether a record has failed. */
    private static void sendBurst(Producer<byte[], byte[]> producer, byte[][] records, int first, int end) {
        for (int at = first; at < end; at++) {
            producer.send(new ProducerRecord<>("t", records[at]));
        }
        producer.flush();
    }

    private static byte[][] cut(byte[] text, int length) {
        byte[][] records = new byte[text.length / length][];
        Arrays.setAll(records, at -> Arrays.copyOfRange(text, at * length, (at + 1) * length));
        return records;
    }
}
