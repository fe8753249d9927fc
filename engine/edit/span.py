"""When in a clip the edit is made."""

import math
from dataclasses import dataclass

from engine.errors import UsageError

SLACK_SECONDS = 0.00051  # containers, and people, round a frame's time to the millisecond


@dataclass(frozen=True)
class Span:
    """From `start` up to `end`, in seconds. The edit fades at those that are given."""

    start: float | None = None
    end: float | None = None
    fade: float = 0.0

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if seconds is not None and not 0 <= seconds < math.inf:
                raise UsageError(f"{name} must be 0 seconds or more, not {seconds}")
        if self.end is not None and self.end <= (self.start or 0):
            raise UsageError(f"the end, {self.end:g} s, must come after {self.start or 0:g} s")
        if self.fade and self.start is None and self.end is None:
            raise UsageError("a fade needs a start or an end")

    def __call__(self, seconds: float, duration: float = 0.0) -> float:
        """The share of the edit for a frame that is shown from `seconds` for `duration`."""
        since = math.inf if self.start is None else seconds - self.start
        left = math.inf if self.end is None else self.end - seconds
        if since < -SLACK_SECONDS or left <= SLACK_SECONDS:
            return 0.0
        share = min(since + duration, left) / (self.fade + duration) if self.fade else 1
        return math.sin(min(max(share, 0), 1) * math.pi / 2)
