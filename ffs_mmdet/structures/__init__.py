"""Typed records that the layers exchange, and the protocol of a detector backend."""
