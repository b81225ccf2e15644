"""A large biased set of images and a small reference set."""
