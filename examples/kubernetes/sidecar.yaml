# A collector beside one service, for its CPU and leaks. It sees the processes of
# its pod alone. Set both images, the rule and PYROSCOPE to yours.
#
#   kubectl apply -f examples/kubernetes/sidecar.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-profiler
data:
  config.yaml: |
    receivers:
      ebpfprof:
        scan: {enabled: true}
        heap: {attach: growing, discover: true}
        service_names: auto
        resource_attributes:
          service.instance.id: {enabled: true}
          host.name: {enabled: true}
        sample_attributes: [service.name, process.pid, container.id, host.name]
        include:
          - {executable: ^/opt/shop/bin/, service_name: shop}
    exporters:
      otlp_grpc:
        endpoint: ${env:PYROSCOPE}
        tls: {insecure: true}
      prometheus:
        endpoint: "[${env:POD_IP}]:9464"
        metric_expiration: 1m
    service:
      telemetry:
        metrics:
          readers:
            - pull:
                exporter:
                  prometheus: {host: "${env:POD_IP}", port: 8888, without_type_suffix: true, without_units: true}
      pipelines:
        profiles: {receivers: [ebpfprof], exporters: [otlp_grpc]}
        metrics: {receivers: [ebpfprof], exporters: [prometheus]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      shareProcessNamespace: true
      containers:
        - name: shop
          image: registry.example.com/shop:latest
        - name: collector
          image: registry.example.com/ebpfprof:latest
          env:
            - {name: PYROSCOPE, value: "pyroscope.monitoring:4040"}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: health, containerPort: 8888}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            # No CPU limit: a throttled collector is late to take probes off a busy target.
            limits: {memory: 256Mi}
          securityContext:
            # Kubernetes gives capabilities only to user 0.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG]
          volumeMounts:
            - {name: config, mountPath: /etc/ebpfprof}
      volumes:
        - {name: config, configMap: {name: shop-profiler}}
