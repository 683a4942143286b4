# Scrapes `fusebox serve` or `fusebox demo --stay` on this machine. See docs/reference/metrics.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: fusebox
    # A viewer's token, which can change nothing. In this folder, run:
    #   fusebox token prometheus --role viewer --tokens FILE > fusebox-token
    authorization: {credentials_file: fusebox-token}
    static_configs:
      - targets: ["127.0.0.1:8081"]
