apiVersion: 1
providers:
  - name: prefixhunter
    type: file
    options:
      path: /etc/grafana/dashboards
