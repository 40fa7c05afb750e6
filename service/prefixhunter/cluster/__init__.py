"""The same engine behind NATS JetStream: see docs/cluster.md."""
