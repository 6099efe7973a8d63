import pytest
import torch

from tests.training.made import crop_dataset, night_dataset


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """Networks this small gain nothing from a second thread, and lose much when the cores are busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def two_threads():
    """And so two lanes."""
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    return crop_dataset(tmp_path_factory.mktemp("crops"))


@pytest.fixture(scope="session")
def night(tmp_path_factory):
    return night_dataset(tmp_path_factory.mktemp("night"), ["train"] * 4 + ["test"])
