"""What a model family describes, and the plans that it makes."""
