# Prometheus alert rules over `kafka_status prometheus`. Add this file to `rule_files`.
#
# Where a scrape has a `cluster` label of its own, Prometheus calls the module's `exported_cluster`.
groups:
  - name: ngx_kafka
    rules:
      - alert: KafkaRecordsDropped
        expr: increase(nginx_kafka_records_dropped_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is dropping records for {{ or $labels.exported_cluster $labels.cluster }}: {{ $labels.reason }}"

      # The senders were told, as by kafka_pass, so nothing is dropped and nothing waits. A few
      # refusals are clients' own mistakes.
      - alert: KafkaRecordsRefused
        expr: >
          sum without (reason) (rate(nginx_kafka_records_refused_total[5m]))
          / rate(nginx_kafka_records_offered_total[5m]) > 0.1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of the records for {{ or $labels.exported_cluster $labels.cluster }}"

      - alert: KafkaRecordsWaiting
        expr: nginx_kafka_oldest_record_age_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: records for {{ or $labels.exported_cluster $labels.cluster }} have waited {{ $value | humanizeDuration }}"

      - alert: KafkaBufferFilling
        expr: nginx_kafka_buffer_bytes / nginx_kafka_buffer_limit_bytes > 0.7
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: a worker's buffer for {{ or $labels.exported_cluster $labels.cluster }} is {{ $value | humanizePercentage }} full"

      # Stalled records get only half of the spool while others flow.
      - alert: KafkaSpoolFilling
        expr: nginx_kafka_spool_bytes / (nginx_kafka_spool_limit_bytes > 0) > 0.4
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the spool for {{ or $labels.exported_cluster $labels.cluster }} is {{ $value | humanizePercentage }} full"

      - alert: KafkaSpoolOrCredentialsFailing
        expr: increase(nginx_kafka_errors_total{kind=~"spool|tls|auth"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.kind }} errors for {{ or $labels.exported_cluster $labels.cluster }}: see nginx's error log"

      - alert: KafkaBrokerDown
        expr: nginx_kafka_broker_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.broker }} of {{ or $labels.exported_cluster $labels.cluster }}"
