"""What a caller sends: messages, their parts, and one call's options."""
