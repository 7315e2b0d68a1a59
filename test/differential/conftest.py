import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=1, help="the seed of the first round")
    parser.addoption("--count", type=int, default=600, help="queries in all, shared among the modes")
    parser.addoption("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="client processes")
    parser.addoption("--mode", choices=["off", "warm", "tiny"], help="run only this mode of the column cache")
