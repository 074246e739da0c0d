"""The Bayes factor of one window, with everything unknown integrated out."""
