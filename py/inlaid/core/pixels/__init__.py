"""From decoded pictures to normalised tiles and patches."""
