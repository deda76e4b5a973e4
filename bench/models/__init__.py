"""The models that benchmarks generate, and quantised forms of the exported ones."""
