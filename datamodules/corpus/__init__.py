"""Flat arrays of ids, built once and memory-mapped from a cache."""
