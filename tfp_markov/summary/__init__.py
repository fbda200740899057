"""What a fit says: summaries, findings, effects and diagnostics."""
