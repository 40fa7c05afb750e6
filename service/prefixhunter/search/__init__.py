"""Tree searches for an anomalous leaf: pure ask/tell objects that know no networking."""
