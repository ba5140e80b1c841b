"""What a text means, as a vector: by an embedding model, or by its words."""
