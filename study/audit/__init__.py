"""What a model answers to blank inputs."""
