"""The CPU's benchmarks, each a script with --help."""
