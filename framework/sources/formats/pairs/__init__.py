"""Input images that pair up with masks or target images."""
