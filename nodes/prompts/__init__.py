"""What a model is told: instructions, knowledge, memories and summaries."""
