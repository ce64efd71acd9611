"""What a processor returns: tensors, and views of them."""
