"""The conformance suite: cases that prove a backend, and the means to run them."""

from neurun.conformance.case import Case, Family, family
from neurun.conformance.data import Draw, given
from neurun.conformance.excerpts import Excerpt
from neurun.conformance.isolation import Runner
from neurun.conformance.known_failures import KnownFailures
from neurun.conformance.models import model_cases
from neurun.conformance.results import Check, Result, Status, Wrong
from neurun.conformance.subject import Subject
from neurun.conformance.suite import all_cases, select
from neurun.conformance.tolerances import Tolerance

__all__ = [
    "Case", "Check", "Draw", "Excerpt", "Family", "KnownFailures", "Result", "Runner", "Status", "Subject",
    "Tolerance", "Wrong", "all_cases", "family", "given", "model_cases", "select",
]  # fmt: skip
