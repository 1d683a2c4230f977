"""The one rule that decides the class from an image and any answers, and the reasons that are read off it."""
