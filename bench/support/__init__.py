"""Code shared by the benchmarks. Every module directly in `bench` is a command."""
