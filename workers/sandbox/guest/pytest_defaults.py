"""A pytest plugin that the agent's own test runs and the gates both load, so that they agree."""

import warnings

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    warnings.filterwarnings("ignore", message=".*asyncio_default_fixture_loop_scope")
    # Without this, an async test that has no marker would fail whatever the code does.
    if config.getoption("asyncio_mode", "") is None:
        config.option.asyncio_mode = "auto"
