# A collector on each node. It profiles the CPU of every process, watches their memory, and
# finds the leaks of those that grow. It needs no rights in the cluster. Set the image to one that you have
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
        heap: {attach: growing, discover: true}
        service_names: auto
        resource_attributes:
          service.instance.id: {enabled: true}
          host.name: {enabled: true}
        sample_attributes: [service.name, process.pid, container.id, k8s.namespace.name, k8s.pod.name, k8s.container.name, k8s.node.name]
        kubernetes: {log_directory: /var/log/containers, node_name: "${env:NODE_NAME}"}
        storage: file_storage
    extensions:
      file_storage: {directory: /var/lib/ebpfprof, create_directory: true, recreate: true}
    exporters:
      otlp_grpc:
        endpoint: ${env:PYROSCOPE}
        tls: {insecure: true}
      prometheus:
        endpoint: "[${env:POD_IP}]:9464"
        metric_expiration: 1m
        resource_constant_labels: {included: [k8s.*.name, host.name]}
    service:
      extensions: [file_storage]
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
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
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
            readOnlyRootFilesystem: true
            # The default profile forbids reading the processes of the host.
            appArmorProfile: {type: Unconfined}
            # SELinux does too, and forbids BPF. Nodes without it ignore this.
            seLinuxOptions: {type: spc_t}
            # CRI-O's default profile forbids perf_event_open.
            seccompProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              # SYS_ADMIN is for the kernel.perf_event_paranoid of Ubuntu and Debian, and for uprobes before
              # Linux 6.6. Elsewhere you can remove it.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, SYS_ADMIN]
          volumeMounts:
            - {name: config, mountPath: /etc/ebpfprof}
            # Only the names of the links in it are read.
            - {name: logs, mountPath: /var/log/containers, readOnly: true}
            - {name: state, mountPath: /var/lib/ebpfprof}
      volumes:
        - {name: config, configMap: {name: ebpfprof}}
        - {name: logs, hostPath: {path: /var/log/containers}}
        - {name: state, hostPath: {path: /var/lib/ebpfprof, type: DirectoryOrCreate}}
