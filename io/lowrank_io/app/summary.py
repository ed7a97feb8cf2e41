"""A command's result, as JSON for programs and as aligned lines for people."""

import json
import math
from dataclasses import dataclass
from typing import Any

type Figures = dict[str, Any]


@dataclass
class Summary:
    figures: Figures
    text: str

    def json(self) -> str:
        return json.dumps(_strict(self.figures), ensure_ascii=False)


def _strict(value: Any) -> Any:
    """JSON has no NaN: an undefined figure becomes null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
