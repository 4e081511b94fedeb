global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: broker
    static_configs:
      - targets: [node1:8080, node2:8080, node3:8080]
