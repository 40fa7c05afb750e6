"""Where detections go: Prometheus, Alertmanager, webhooks, scripts and ExaBGP."""
