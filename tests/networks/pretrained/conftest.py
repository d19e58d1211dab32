import pytest

from encoders import save_image_encoder, save_text_encoder


@pytest.fixture(scope="session")
def text_folder(tmp_path_factory):
    return save_text_encoder(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    return save_image_encoder(tmp_path_factory.mktemp("image"))
