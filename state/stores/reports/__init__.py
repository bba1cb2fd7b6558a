"""Queries that only read, across the other stores: lists and totals."""
