"""From bytes to a FlowBatch, and from a FlowBatch to a Summary."""
