"""Telling other servers what has happened here."""
