"""The times at which a node may start."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

from . import values
from .values import PolicyError

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = 86400
_TIME = r"\d{1,2}(?::\d\d){0,2}\s*(?:[ap]m)?"
_ONE_LINE = rf"(?i)(?P<days>\D*?)\s*(?P<start>{_TIME})\s*-\s*(?P<end>{_TIME})(?:\s+(?P<timezone>\S+))?"
# A weekly window can fall into the hour that daylight saving skips, but not twice in a row.
_DAYS_AHEAD = 15


@dataclass(frozen=True)
class Window:
    """It follows the clock on the wall. One that crosses midnight belongs to the day on which it starts."""

    # Monday is 0.
    days: frozenset[int]
    # In seconds after midnight.
    start: int
    end: int
    zone: tzinfo

    def is_open(self, now: float) -> bool:
        local = datetime.fromtimestamp(now, self.zone)
        clock, day = local.hour * 3600 + local.minute * 60 + local.second, local.weekday()
        if self.start < self.end:
            return day in self.days and self.start <= clock < self.end
        if clock >= self.start:
            return day in self.days
        return clock < self.end and (day - 1) % 7 in self.days

    def next_opening(self, now: float) -> float:
        return min(moment for moment in self._possible_openings(now) if moment > now and self.is_open(moment))

    def _possible_openings(self, now: float) -> Iterator[float]:
        today = datetime.fromtimestamp(now, self.zone).replace(hour=0, minute=0, second=0, microsecond=0)
        for day, clock in itertools.product(range(_DAYS_AHEAD), (self.start, self.end)):
            edge = today + timedelta(days=day, seconds=clock)
            # The two differ where the clock skips or repeats that time, which can reopen a window.
            early, late = sorted(int(edge.replace(fold=fold).timestamp()) for fold in (0, 1))
            yield from range(early, late + 1, 60)


def next_start(windows: Sequence[Window], now: float) -> float:
    """Return the first moment, from now on, at which a node may start."""
    if not windows or any(window.is_open(now) for window in windows):
        return now
    return min(window.next_opening(now) for window in windows)


def describe_opening(windows: Sequence[Window], moment: float) -> str:
    zone = next(window.zone for window in windows if window.is_open(moment))
    return f"{datetime.fromtimestamp(moment, zone):%a %Y-%m-%d %H:%M} {zone}"


def read_windows(value: object, default_zone: object = None) -> tuple[Window, ...]:
    zone = _zone("UTC" if default_zone is None else default_zone, "timezone")
    return tuple(_window(item, zone) for item in values.items(value))


def _window(value: object, default_zone: tzinfo) -> Window:
    if not isinstance(value, dict):
        match = re.fullmatch(_ONE_LINE, str(value).strip())
        if not match:
            raise PolicyError("windows: write each as in 'Mon-Fri 22:00-06:00 Europe/Berlin'")
        value = match.groupdict()
    given = values.mapping(value, "windows", ("days", "start", "end", "timezone"))
    if not given.keys() - {"timezone"} or ("start" in given) != ("end" in given):
        raise PolicyError("windows: give each both start and end, or only days")
    start, end = _clock(given.get("start", 0), "start"), _clock(given.get("end", 24), "end")
    if start in (end, _DAY):
        raise PolicyError(
            "windows: start must be before 24:00 and differ from end; a whole day is 00:00-24:00"
        )
    zone = _zone(given["timezone"], "windows:timezone") if "timezone" in given else default_zone
    return Window(_days(given.get("days", "mon-sun")), start, end, zone)


def _clock(value: object, key: str) -> int:
    if isinstance(value, int) and value >= 60:
        # YAML reads an unquoted 22:00 in base 60, as 1320, and 22:00:00 as 79200.
        minutes, last = divmod(value, 60)
        value = f"{minutes}:{last:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{last:02}"
    match = re.fullmatch(r"(\d{1,2})(?::([0-5]\d))?(?::([0-5]\d))?\s*([ap]m)?", str(value).strip().lower())
    if match:
        hour, half = int(match[1]), match[4]
        clock = (hour % 12 + 12 * (half == "pm") if half else hour) * 3600
        clock += int(match[2] or 0) * 60 + int(match[3] or 0)
        if clock <= _DAY and (not half or 1 <= hour <= 12):
            return clock
    raise PolicyError(f"windows:{key} must be a time of day, such as '22:00'")


def _days(value: object) -> frozenset[int]:
    days: set[int] = set()
    listed = re.sub(r"\s*-\s*", "-", " ".join(values.words(value, "windows:days")))
    for span in listed.replace(",", " ").split():
        first_name, _, last_name = span.partition("-")
        first, last = _day(first_name), _day(last_name or first_name)
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    if not days:
        raise PolicyError("windows:days is empty, so the window would never open; leave it out for every day")
    return frozenset(days)


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 2 and name.startswith(word.lower()):
            return number
    raise PolicyError(f"windows:days: {word[:20]!r} is not a day; write them as in Mon-Fri or Sat,Sun")


def _zone(value: object, key: str) -> tzinfo:
    name = values.text(value, key)
    if name.upper() == "UTC":
        return timezone.utc
    try:
        # Python 3.8 lacks it, and needs it for nothing else.
        import zoneinfo

        return zoneinfo.ZoneInfo(name)
    except ImportError:
        raise PolicyError(f"{key}: zones other than UTC need a master with Python 3.9 or later") from None
    except (KeyError, ValueError, OSError):
        raise PolicyError(
            f"{key}: the master knows no time zone {name[:40]!r}; give one such as Europe/Berlin, "
            "and see that tzdata is installed"
        ) from None
