global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: profiled
    # Keeps each service's name in the job label.
    honor_labels: true
    static_configs: [{targets: ["collector:9464"]}]
  - job_name: collector
    # Behind a gateway, this keeps the agents apart.
    honor_labels: true
    static_configs: [{targets: ["collector:8888"]}]
