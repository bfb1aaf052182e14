import com.google.protobuf.Message;
import com.google.protobuf.util.JsonFormat;
import io.opentelemetry.proto.collector.logs.v1.ExportLogsServiceRequest;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;

/** Decodes the OTLP logs requests in a file, one in base64 on each line, and prints them as JSON. */
public class Otlp {
    public static void main(String[] arguments) throws Exception {
        var printer = JsonFormat.printer().omittingInsignificantWhitespace().printingEnumsAsInts();
        var out = new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);
        for (String line : Files.readAllLines(Path.of(arguments[0]))) {
            var request = ExportLogsServiceRequest.parseFrom(Base64.getDecoder().decode(line));
            refuseUnknownFields(request);
            out.println(printer.print(request));
        }
        out.flush();
    }

    /** Protobuf would pass over a field with a wrong number or type. */
    static void refuseUnknownFields(Object value) {
        if (value instanceof List) ((List<?>) value).forEach(Otlp::refuseUnknownFields);
        if (!(value instanceof Message)) return;
        var message = (Message) value;
        if (!message.getUnknownFields().asMap().isEmpty()) throw new Error("unknown fields in " + message);
        message.getAllFields().values().forEach(Otlp::refuseUnknownFields);
    }
}
