"""The checks and timings that bench/gpu.py runs."""
