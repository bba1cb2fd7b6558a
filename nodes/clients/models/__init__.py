"""Chat and embedding models, hosted or in this process."""
