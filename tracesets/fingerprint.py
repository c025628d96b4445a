"""What stands for a user's secret in results, reports and messages, which get passed around."""

import hashlib
from collections.abc import Mapping
from typing import Any

PREFIX = "sha256:"


def fingerprint(secret: bytes) -> str:
    return PREFIX + hashlib.sha256(secret).hexdigest()[:16]


def without_secret(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A campaign's settings with a fingerprint for `fixed_secret`, if that is still in clear."""
    try:
        return {**settings, "fixed_secret": fingerprint(bytes.fromhex(settings["fixed_secret"]))}
    except (KeyError, TypeError, ValueError):
        return dict(settings)
