"""Scores to sorted runs to ledgers, areas and threshold rules. Knows no model."""
