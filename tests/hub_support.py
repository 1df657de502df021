"""Published models for tests. Only CI insists on a network."""

import os

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError


def download(repository, name):
    try:
        return hf_hub_download(repository, name)
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{repository} cannot be downloaded")
