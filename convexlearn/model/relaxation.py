"""What a relaxation says of the hard problem that it stands for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Relaxation:
    """The optimum of the hard problem lies between `bound` and `rounded`."""

    # The hard problem's objective, in words.
    of: str
    bound: float
    # What the model reaches.
    rounded: float
    # Their difference as a share of `rounded`: how far from the best the model can be.
    gap: float
