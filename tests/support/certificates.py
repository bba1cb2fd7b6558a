"""Spares each HTTP client of a library the reading of the machine's trusted certificates."""

import os
import ssl
from functools import cache

import certifi


def read_certificates_once():
    """Clients that trust just the machine's bundle share a context. Any other gets a new one."""
    create = ssl.create_default_context
    usual = {"cafile": os.environ.get("SSL_CERT_FILE") or certifi.where()}
    shared = cache(lambda: create(**usual))

    def create_or_share(*purpose, **options):
        return shared() if not purpose and options == usual else create(*purpose, **options)

    ssl.create_default_context = create_or_share
