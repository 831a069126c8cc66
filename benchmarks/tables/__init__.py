"""Tables of measured values beside published ones, and the report on the paper's claims."""
