global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - drift-alerts.yml

scrape_configs:
  # Each replica is scraped by itself, never through a load balancer, or their disagreements would not show.
  - job_name: fraudgate
    # The services are listed, not discovered: a stopped container leaves Docker's DNS, and could then raise no alert.
    # The final dot keeps a name that is not running from being looked up in the host's search domains.
    static_configs:
      - targets: ["fraudgate.:8000"]
        labels: { compose_profile: default }
      - targets: ["replica-1.:8000", "replica-2.:8000"]
        labels: { compose_profile: postgres }
    relabel_configs:
      - source_labels: [__address__]
        regex: (.+)\.:\d+
        target_label: instance
