"""The candidates for some data, and their comparison by evidence."""
