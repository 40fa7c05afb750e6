"""The prefix tree of live counters."""
