"""Red flags: one rule set for emergencies, applied to a strip or to a window of a recording."""

from heartglass.clinical.red_flags.flag import KINDS, RedFlag, create_flag
from heartglass.clinical.red_flags.rules import detect_red_flags

__all__ = ["KINDS", "RedFlag", "create_flag", "detect_red_flags"]
