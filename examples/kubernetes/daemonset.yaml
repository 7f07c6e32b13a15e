# A collector on each node. It profiles the CPU of every process, and the heaps of Go
# programs and of programs with the preload library. Set the image to one that you have
# built from examples/Dockerfile, and PYROSCOPE to yours.
#
#   kubectl apply -f examples/kubernetes/daemonset.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: ebpfprof
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebpfprof
  namespace: ebpfprof
data:
  config.yaml: |
    receivers:
      ebpfprof:
        scan: {enabled: true}
        heap: {discover: true}
        # For the heaps of other programs, name them. Only they are profiled then:
        # include: [{executable: ^/opt/shop/bin/}]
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
kind: DaemonSet
metadata:
  name: ebpfprof
  namespace: ebpfprof
spec:
  selector:
    matchLabels: {app: ebpfprof}
  template:
    metadata:
      labels: {app: ebpfprof}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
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
            limits: {memory: 512Mi}
          securityContext:
            # Kubernetes gives capabilities only to user 0.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The default profile forbids reading the processes of the host.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG]
          volumeMounts:
            - {name: config, mountPath: /etc/ebpfprof}
      volumes:
        - {name: config, configMap: {name: ebpfprof}}
