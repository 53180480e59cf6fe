"""Reading from Prometheus, and from the servers that speak its API."""
