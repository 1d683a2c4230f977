"""What a frozen encoder makes of the images: computed and cached, or read from a file."""
