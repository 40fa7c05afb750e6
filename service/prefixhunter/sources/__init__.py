"""Components that fetch or await flows and hand them to a sink."""
