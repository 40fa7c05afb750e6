"""Streaming network anomaly detection: flows in, the anomalous prefix out."""
