# Merge this into your own prometheus.yml. Paths count from that file.
rule_files:
  - rules.yml

scrape_configs:
  - job_name: vastfleet
    scrape_interval: 30s
    authorization:
      credentials_file: vastfleet.token # from `vastfleet tokens create prometheus --role metrics`
    static_configs:
      - targets: ["127.0.0.1:1236"] # server.listen, of every replica
