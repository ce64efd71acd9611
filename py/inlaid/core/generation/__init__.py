"""Running the model: the image encoder, the decoder, and the choice of each token."""
