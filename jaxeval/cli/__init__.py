"""Parse options, call a job, print."""
