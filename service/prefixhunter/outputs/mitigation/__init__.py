"""Turns alarms into blackholes, Flowspec rules and bans, under one set of guards."""
