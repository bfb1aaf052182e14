/*
 * librdkafka's side of the producer benchmark.
 *
 * usage: produce [TEXT_FILE RECORD_LENGTH BURST BULK [PROPERTY VALUE]...]
 *
 * For each byte on standard input, it sends the whole file as records, flushes after each BURST of
 * them, and answers with a byte. With BULK above 1, one call takes that many records. Without
 * arguments it prints the library's version.
 */

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>

static char text[16 << 20];

static void require(int condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "produce: %s\n", problem);
        exit(1);
    }
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

int main(int argc, char **argv)
{
    if (argc < 5) {
        printf("%s", rd_kafka_version_str());
        return 0;
    }
    FILE *file = fopen(argv[1], "r");
    require(file != NULL, "cannot open the text");
    size_t length = atol(argv[2]), burst = atol(argv[3]), bulk = atol(argv[4]);
    rd_kafka_message_t *messages = calloc(bulk, sizeof *messages);
    require(messages != NULL, "no memory");
    size_t count = fread(text, 1, sizeof text, file) / length;

    char error[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (int at = 5; at + 1 < argc; at += 2) {
        require(!rd_kafka_conf_set(conf, argv[at], argv[at + 1], error, sizeof error), error);
    }
    /* Reports of success would cost it more. Without events, a flush would poll. */
    require(!rd_kafka_conf_set(conf, "delivery.report.only.error", "true", error, sizeof error), error);
    rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR);
    rd_kafka_t *producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, error, sizeof error);
    require(producer != NULL, error);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, "t", NULL);

    /* Otherwise the first record can wait a second for a timer to ask. */
    const struct rd_kafka_metadata *metadata;
    require(!rd_kafka_metadata(producer, 0, topic, &metadata, 60000), "no metadata");
    rd_kafka_metadata_destroy(metadata);

    while (getchar() != EOF) {
        for (size_t sent = 0; sent < count;) {
            size_t taken = least(bulk, least(burst - sent % burst, count - sent));
            for (size_t at = 0; at < taken; at++) {
                messages[at].payload = text + (sent + at) * length;
                messages[at].len = length;
            }
            /* As with the module, the caller has its bytes back when the call returns. */
            int flags = RD_KAFKA_MSG_F_COPY, any = RD_KAFKA_PARTITION_UA;
            require(bulk > 1 ? rd_kafka_produce_batch(topic, any, flags, messages, taken) == (int) taken
                             : !rd_kafka_produce(topic, any, flags, messages->payload, length, NULL, 0, NULL),
                    "a record was refused");
            sent += taken;
            if (sent % burst == 0 || sent == count) {
                require(!rd_kafka_flush(producer, 60000), "a flush timed out");
            }
        }
        putchar('.');
        fflush(stdout);
    }
    return 0;
}
