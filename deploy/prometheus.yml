global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - drift-alerts.yml

scrape_configs:
  # Each replica is scraped by itself, never through a load balancer, or their disagreements would not show.
  - job_name: fraudgate
    dns_sd_configs:
      - names: [scoring]
        type: A
        port: 8000
        refresh_interval: 10s
