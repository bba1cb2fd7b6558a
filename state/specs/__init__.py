"""What users write: the specs of agents, models, policies, memory and workspaces."""
