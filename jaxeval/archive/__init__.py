"""Paths and tables to schemas, tasks, columns and labels; atomic writers. No JAX."""
