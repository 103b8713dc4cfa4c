"""A pytest plugin that the agent's own test runs and the gates both load, so that they agree."""

import os
import sys
import warnings

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    # pytest and its plugins are loaded by now, so the workspace cannot stand in for them.
    is_src_layout = os.path.isdir("src") and not os.path.exists("src/__init__.py")
    sys.path[:0] = [os.getcwd(), *([os.path.abspath("src")] if is_src_layout else [])]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    warnings.filterwarnings("ignore", message=".*asyncio_default_fixture_loop_scope")
    # Without this, an async test that has no marker would fail whatever the code does.
    if config.getoption("asyncio_mode", "") is None:
        config.option.asyncio_mode = "auto"
