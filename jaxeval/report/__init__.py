"""Summaries to terminal output."""
