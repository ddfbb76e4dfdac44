# Prometheus: scrapes the metrics of `perfbee serve`.
scrape_configs:
  - job_name: perfbee
    scrape_interval: 15s
    authorization:
      credentials_file: perfbee-token # beside this file
    static_configs:
      - targets: ["127.0.0.1:4233"]
