"""Clients of what lies outside: models, embeddings and other services."""
