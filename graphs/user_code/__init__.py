"""Loading what users wrote in code: langgraph.json, graphs, tools and auth handlers."""
