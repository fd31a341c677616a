"""Studies from users' files, the image cache, text cleaning and phantoms."""
