"""Bandits that hunt extreme values: pure ask/tell objects that know no networking."""
