// Runs the OpenTelemetry collector's Kafka receiver, and prints what it hands on as lines of JSON.
//
// The arguments are a collector's configuration file and the number of log records to wait for.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/kafkareceiver"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func main() {
	file := must(confmap.NewRetrievedFromYAML(must(os.ReadFile(os.Args[1]))))
	factory := kafkareceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(must(must(file.AsConf()).Sub("receivers::kafka")).Unmarshal(config))

	counts := make(chan int)
	printer := must(consumer.NewLogs(func(_ context.Context, logs plog.Logs) error {
		fmt.Printf("%s\n", must(new(plog.JSONMarshaler).MarshalLogs(logs)))
		counts <- logs.LogRecordCount()
		return nil
	}))
	// These settings have no telemetry, and the receiver listens on no port.
	settings := receivertest.NewNopSettings(factory.Type())
	receiver := must(factory.CreateLogs(context.Background(), settings, config, printer))
	check(receiver.Start(context.Background(), componenttest.NewNopHost()))

	for missing := must(strconv.Atoi(os.Args[2])); missing > 0; {
		select {
		case count := <-counts:
			missing -= count
		case <-time.After(2 * time.Minute):
			log.Fatalf("%d records did not arrive", missing)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
