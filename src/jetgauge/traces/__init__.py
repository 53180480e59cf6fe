"""From readings, Prometheus and people's logs to a Trace."""
