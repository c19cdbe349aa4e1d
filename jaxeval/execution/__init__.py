"""Threads and progress. Knows no statistics."""
