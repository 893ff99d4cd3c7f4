"""The `faultdeck` fixture for pytest.

pytest imports this in every run, so it is separate from the `faultdeck` package, which is slow to
import. It starts nothing until a test asks for it.
"""

from ._deck import Agent, Fault, Faultdeck, Finding
from ._plugin import (
    faultdeck,
    faultdeck_session,
    pytest_addoption,
    pytest_collection_modifyitems,
    pytest_configure,
    pytest_load_initial_conftests,
    pytest_runtest_call,
)

__all__ = [
    "Agent",
    "Fault",
    "Faultdeck",
    "Finding",
    "faultdeck",
    "faultdeck_session",
    "pytest_addoption",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_load_initial_conftests",
    "pytest_runtest_call",
]
