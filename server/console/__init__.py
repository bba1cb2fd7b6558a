"""The console: pages from templates, whose scripts call the same API as any other client."""
