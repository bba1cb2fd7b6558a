"""Tokens, and the check of one on every route."""
