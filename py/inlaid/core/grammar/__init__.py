"""Constrained output: a schema, a pattern or a list of choices, and which tokens keep a reply within it."""
