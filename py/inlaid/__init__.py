"""Exact inputs for vision-language models, in Python, Node and the browser."""
