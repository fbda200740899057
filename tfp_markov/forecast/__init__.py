"""Filters, forecasts and backtests."""
