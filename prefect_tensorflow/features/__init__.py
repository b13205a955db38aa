"""What columns are, what is known about them, and the one transform from raw values to model inputs."""
