"""From embeddings to classes, confidence and suggested labels."""
