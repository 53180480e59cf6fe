"""Run, and the jobs that make one. Nothing here prints."""
