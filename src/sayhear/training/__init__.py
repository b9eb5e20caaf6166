"""The trainer that every model family shares. Start reading at `loop.py`, then `strategies.py` and `step.py`."""
