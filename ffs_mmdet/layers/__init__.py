"""Plain torch modules that models and scores share."""
