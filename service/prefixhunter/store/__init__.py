"""Detections and learnt state on disk."""
