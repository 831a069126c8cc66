"""The paper's figures, from a profile's runs."""
