"""HTTP plumbing: dependencies, streams, errors and middleware."""
