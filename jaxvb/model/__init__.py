"""What the world is: scenes, channels, noise, priors and simulation."""
