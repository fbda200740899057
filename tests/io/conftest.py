import pytest

from tfp_markov.io import read_csv


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_csv(tmp_path / name, **options)

    return read
