"""A result as one HTML page, as Plotly figures and as Arrow tables."""
