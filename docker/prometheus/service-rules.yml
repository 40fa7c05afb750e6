# What the service cannot say for itself, or may fail to deliver. No rule here fires for an attack.
groups:
  - name: prefixhunter-service
    rules:
      - alert: PrefixhunterDown
        expr: up{job="prefixhunter"} == 0 or absent(up{job="prefixhunter"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: prefixhunter cannot be scraped, so attacks may go unseen.

      # Not the `blind` state: under the event clock, time stops when records do.
      - alert: PrefixhunterBlind
        expr: rate(prefixhunter_records_accepted_total[2m]) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No flows are reaching {{ $labels.instance }}, so attacks would go unseen.

      - alert: PrefixhunterExporterSilent
        expr: >-
          prefixhunter_exporter_up == 0
          and on (job, instance) rate(prefixhunter_records_accepted_total[1m]) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Exporter {{ $labels.exporter }} sends no flows that count.

      - alert: PrefixhunterUnhealthy
        expr: prefixhunter_healthy == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reports a problem, which its page names."

      - alert: PrefixhunterOverloaded
        expr: >-
          max by (job, instance) (
            rate(prefixhunter_records_refused_total[2m]) > 0
            or rate(prefixhunter_udp_kernel_drops_total[2m]) > 0
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is turning flows away, so its rates are too low."

      - alert: PrefixhunterOutputFailing
        expr: prefixhunter_output_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Alerts are not getting through to {{ $labels.output }}.
