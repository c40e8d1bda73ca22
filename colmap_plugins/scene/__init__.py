"""What the stages share about images: cameras, names, positions, features and pairs."""
