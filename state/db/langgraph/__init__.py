"""LangGraph's storage on our connections, and every use of its private names."""
