"""The pieces that architectures are built from. No file here knows a model type."""
