"""Single-operator models. Each module's `cases()` yields some."""

import importlib
from collections import Counter

_MODULES = ("elementwise", "products", "reductions", "shapes", "indexing", "recurrent", "boxes", "stablehlo", "others")


def all_cases():
    """By a name such as `ADD-3-int8`: the case, and one of its forms."""
    seen = Counter()
    found = {}
    for module in _MODULES:
        for case in importlib.import_module(f"tests.tflite.cases.{module}").cases():
            seen[case.name] += 1
            found |= {f"{case.name}-{seen[case.name]}-{form.replace('/', '_')}": (case, form) for form in case.forms}
    return found
