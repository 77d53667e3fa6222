"""Real servers for tests and benchmarks. See docs/testing.md."""
