"""Models that run inside this process, with no account or key. They need the `local` extra."""
