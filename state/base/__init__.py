"""What any program needs, with no knowledge of agents: errors, JSON, settings, secrets."""
