"""Reads files as people save them."""

from .parquet import read_parquet
from .reading import read_csv

__all__ = ["read_csv", "read_parquet"]
