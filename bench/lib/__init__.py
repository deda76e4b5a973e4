"""What the benchmarks share: cases, runtimes, timing and tables."""
