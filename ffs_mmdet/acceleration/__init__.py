"""Speed-ups: subclasses that change how a detector computes, and never its parameters.

Weights trained with them therefore load without them, and vice versa. `building.build_detector`
selects them, and `switches` holds their names. See docs/speed.md.
"""
