"""What an encoder makes of the images: computed and cached, read from a file, or fine-tuned."""
