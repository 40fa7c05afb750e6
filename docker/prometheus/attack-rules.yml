# Load this only if the service has no Alertmanager of its own. It is slower by a scrape and an
# evaluation, and it misses an attack that is over between two scrapes.
groups:
  - name: prefixhunter-attacks
    rules:
      # By id and not by prefix, so that an attack that widens is still one alert.
      - alert: PrefixhunterAttack
        expr: max by (job, instance, id, severity) (prefixhunter_alarm)
        annotations:
          summary: >-
            {{ range printf "prefixhunter_alarm{instance=%q, id=%q}" $labels.instance $labels.id | query -}}
            Traffic {{ .Labels.kind }} at {{ .Labels.prefix }} ({{ .Labels.direction }}): {{ .Labels.vector }}
            {{- end }}
