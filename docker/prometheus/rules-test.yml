# Run with `promtool test rules rules-test.yml`.
rule_files: [service-rules.yml, attack-rules.yml]
evaluation_interval: 15s

tests:
  - name: a dead service pages after a minute, and one failed scrape does not
    interval: 15s
    input_series:
      - series: up{job="prefixhunter", instance="a"}
        values: 1 1 0 1 1 1 1 1 0x20
    alert_rule_test:
      - { eval_time: 2m45s, alertname: PrefixhunterDown, exp_alerts: [] }
      - eval_time: 3m
        alertname: PrefixhunterDown
        exp_alerts:
          - exp_labels: { severity: critical, job: prefixhunter, instance: a }
            exp_annotations: &down
              summary: prefixhunter cannot be scraped, so attacks may go unseen.

  - name: a service that has left service discovery pages too
    alert_rule_test:
      - eval_time: 2m
        alertname: PrefixhunterDown
        exp_alerts:
          - exp_labels: { severity: critical, job: prefixhunter }
            exp_annotations: *down

  - name: one silent exporter is named; when all fall silent, that is one alert
    interval: 15s
    input_series:
      - series: prefixhunter_records_accepted_total{instance="a"}
        values: 0+1000x39 39000x40
      - series: prefixhunter_exporter_up{instance="a", exporter="192.0.2.1"}
        values: 1x39 0x40
      - series: prefixhunter_exporter_up{instance="a", exporter="192.0.2.2"}
        values: 1x7 0x72
    alert_rule_test:
      - { eval_time: 3m, alertname: PrefixhunterExporterSilent, exp_alerts: [] }
      - eval_time: 5m
        alertname: PrefixhunterExporterSilent
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, exporter: 192.0.2.2 }
            exp_annotations: { summary: Exporter 192.0.2.2 sends no flows that count. }
      - { eval_time: 9m, alertname: PrefixhunterBlind, exp_alerts: [] }
      - { eval_time: 14m, alertname: PrefixhunterExporterSilent, exp_alerts: [] }
      - eval_time: 14m
        alertname: PrefixhunterBlind
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "No flows are reaching a, so attacks would go unseen." }

  - name: lasting trouble alerts, and a passing hiccup does not
    interval: 1m
    input_series:
      - { series: 'prefixhunter_healthy{instance="a"}', values: 1 0x10 }
      - { series: 'prefixhunter_healthy{instance="b"}', values: 1x11 }
      - { series: 'prefixhunter_udp_kernel_drops_total{instance="a"}', values: 0+50x11 }
      - { series: 'prefixhunter_records_refused_total{instance="b"}', values: 0 0 0 900x8 }
      - { series: 'prefixhunter_output_up{instance="a", output="webhook"}', values: 1 0x10 }
      - { series: 'prefixhunter_output_up{instance="b", output="webhook"}', values: 1x6 0 0 1 }
    alert_rule_test:
      - eval_time: 8m
        alertname: PrefixhunterUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a reports a problem, which its page names." }
      - eval_time: 8m
        alertname: PrefixhunterOverloaded
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a is turning flows away, so its rates are too low." }
      - eval_time: 8m
        alertname: PrefixhunterOutputFailing
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, output: webhook }
            exp_annotations: { summary: Alerts are not getting through to webhook. }

  - name: an attack that widens keeps its labels
    interval: 1m
    input_series:
      - series: prefixhunter_alarm{instance="a", id="7", prefix="10.0.0.0/24", direction="in", kind="surge", severity="critical", vector="syn"}
        values: 1 1 stale
      - series: prefixhunter_alarm{instance="a", id="7", prefix="10.0.0.0/22", direction="in", kind="surge", severity="critical", vector="syn"}
        values: _ _ 1 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: PrefixhunterAttack
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, id: "7" }
            exp_annotations: { summary: "Traffic surge at 10.0.0.0/24 (in): syn" }
      - eval_time: 3m
        alertname: PrefixhunterAttack
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, id: "7" }
            exp_annotations: { summary: "Traffic surge at 10.0.0.0/22 (in): syn" }
      - { eval_time: 5m, alertname: PrefixhunterAttack, exp_alerts: [] }
