"""Agents and what they draw on: teams, assistants, models and memories."""
