# For `promtool test rules`.
rule_files: [../nginx-conf/alerts.yml]
tests:
  - name: a drop fires, and a cluster without a spool does not look full
    interval: 1m
    input_series:
      - series: nginx_kafka_records_dropped_total{instance="web",cluster="default",reason="buffer_full"}
        values: 0 0 0 7 7
      - series: nginx_kafka_spool_bytes{cluster="default"}
        values: 9+0x4
      - series: nginx_kafka_spool_limit_bytes{cluster="default"}
        values: 0+0x4
    alert_rule_test:
      - { eval_time: 2m, alertname: KafkaRecordsDropped }
      - { eval_time: 4m, alertname: KafkaSpoolFilling }
      - eval_time: 4m
        alertname: KafkaRecordsDropped
        exp_alerts:
          - exp_labels: { severity: critical, instance: web, cluster: default, reason: buffer_full }
            exp_annotations: { summary: "web is dropping records for default: buffer_full" }

  - name: a gateway that refuses everything fires, beside a cluster that refuses little
    interval: 1m
    input_series:
      - series: nginx_kafka_records_offered_total{instance="web",cluster="prod",exported_cluster="events"}
        values: 0+60x9
      - series: nginx_kafka_records_refused_total{instance="web",cluster="prod",exported_cluster="events",reason="timeout"}
        values: 0+60x9
      - series: nginx_kafka_records_offered_total{instance="web",cluster="prod",exported_cluster="logs"}
        values: 0+60000x9
      - series: nginx_kafka_records_refused_total{instance="web",cluster="prod",exported_cluster="logs",reason="too_large"}
        values: 0+60x9
    alert_rule_test:
      - eval_time: 6m
        alertname: KafkaRecordsRefused
        exp_alerts:
          - exp_labels: { severity: critical, instance: web, cluster: prod, exported_cluster: events }
            exp_annotations: { summary: "web refuses 100% of the records for events" }
