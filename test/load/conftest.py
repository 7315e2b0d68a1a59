import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seconds", type=float, default=600, help="how long the connections scan")
    parser.addoption("--connections", type=int, default=64, help="how many scan at once")
    parser.addoption("--mode", choices=["off", "warm", "tiny"], default="warm", help="the mode of the column cache")
