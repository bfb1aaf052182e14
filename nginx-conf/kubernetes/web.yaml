# nginx with access and error logs in Kafka. docs/running.md explains it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  nginx.conf: |
    load_module modules/ngx_kafka_module.so;
    user nginx;
    worker_processes 2;
    worker_shutdown_timeout 20s;
    error_log stderr warn;
    events { }
    http {
        include /etc/nginx/web/http.conf;
    }
  http.conf: |
    kafka_cluster {
        brokers_env KAFKA_BROKERS;
        ssl on;
        ssl_trusted_certificate /etc/kafka/ca.crt;
        sasl SCRAM-SHA-512;
        sasl_user_file /etc/kafka/user;
        sasl_password_file /etc/kafka/password;
        compression lz4;
        spool /var/spool/nginx/kafka max_size=4g;
    }
    kafka_env $pod POD_NAME;
    kafka_topic access-log header=pod:$pod;
    kafka_error_log error-log warn field=pod:$pod;
    access_log off;

    server {
        listen 8080;
        location / { return 200 "hello\n"; }
    }

    # No Service leads to this port.
    server {
        listen 8081;
        kafka_topic off;
        location = /started { kafka_status ready; }
        location = /alive   { return 204; }
        location = /metrics { kafka_status prometheus; }
    }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: { app: web }
  ports:
    - { name: http, port: 80, targetPort: 8080 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
spec:
  serviceName: web
  replicas: 2
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      # The pause before the stop, worker_shutdown_timeout, and time for the last writes.
      terminationGracePeriodSeconds: 35
      containers:
        - name: nginx
          # Built by the project's Dockerfile. Like the official image, it stops on SIGQUIT.
          image: nginx-kafka
          command: [nginx, -c, /etc/nginx/web/nginx.conf, -g, "daemon off;"]
          env:
            - name: KAFKA_BROKERS
              value: kafka-bootstrap:9093
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: status, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /started, port: status }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /alive, port: status }
          lifecycle:
            # Requests keep coming until the Service has dropped the pod.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { memory: 128Mi }
          volumeMounts:
            - { name: configuration, mountPath: /etc/nginx/web, readOnly: true }
            - { name: kafka, mountPath: /etc/kafka, readOnly: true }
            - { name: spool, mountPath: /var/spool/nginx }
      volumes:
        - name: configuration
          configMap: { name: web }
        - name: kafka
          secret: { secretName: kafka }
  volumeClaimTemplates:
    - metadata:
        name: spool
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
