"""Inlaid beside its peers. `make bench` runs it, and docs/performance.md has its method and its results."""
