"""Pure functions that turn a window into a posterior or a Bayes factor."""
