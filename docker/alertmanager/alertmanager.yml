# Alerts show at http://localhost:9093. To reach a person, give `on-call` a chat, mail or pager.
route:
  receiver: on-call
  group_by: [alertname, network, prefix, direction]
  group_wait: 0s # the service has already made one alert of each attack
  group_interval: 30s

receivers:
  - name: on-call
