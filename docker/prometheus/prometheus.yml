global:
  scrape_interval: 5s
  evaluation_interval: 5s

# The service sends attacks to Alertmanager itself. With attack-rules.yml too, each would page twice.
rule_files:
  - service-rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: prefixhunter
    authorization:
      credentials_file: /tokens/read/token
    static_configs:
      - targets: ["prefixhunter:8080"]
