"""A pretrained network for series forecasts as its makers' own pipeline does."""

import pytest
import torch

from hpcc_dl.errors import OptionError
from hpcc_dl.models import model as stored
from making import evaluate, fit, network
from series import forecast, prepared, shops

chronos = pytest.importorskip("chronos")
SHOPS = shops(6, 48).query("shop > 3").drop(index=230)


def pretrained(name):
    return network({"type": "pretrained", "name": str(name)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from chronos.chronos_bolt import ChronosBoltModelForForecasting
    from transformers import T5Config

    own = {
        "context_length": 64,
        "prediction_length": 8,
        "input_patch_size": 4,
        "input_patch_stride": 4,
    }
    own |= {"quantiles": [0.1, 0.3, 0.5, 0.9], "use_reg_token": True}
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1}
    torch.manual_seed(0)
    module = ChronosBoltModelForForecasting(
        T5Config(**sizes, decoder_start_token_id=0, chronos_config=own)
    )
    module.save_pretrained(path := tmp_path_factory.mktemp("chronos"))
    return path


def test_the_stored_model_gives_the_pipelines_medians(folder):
    table = SHOPS.assign(sales=SHOPS["sales"] - 20)
    histories = torch.tensor(
        table.pivot(index="shop", columns="day", values="sales").to_numpy()
    ).float()
    _, expected = chronos.ChronosBoltPipeline.from_pretrained(folder).predict_quantiles(
        histories, 7, [0.5]
    )

    model = stored.from_bytes(stored.to_bytes(fit(prepared(table), pretrained(folder))))

    assert model.provenance.history == []
    assert forecast(model, table)["value"].tolist() == pytest.approx(
        expected.flatten().tolist(), 1e-4
    )


def test_what_it_cannot_use_is_refused(folder, text_folder):
    with pytest.raises(OptionError, match="from the target alone"):
        fit(prepared(SHOPS, known="usual"), pretrained(folder))
    with pytest.raises(OptionError, match="expected a Chronos-Bolt model for series"):
        fit(prepared(SHOPS), pretrained(text_folder))


@pytest.mark.long
def test_the_published_model_follows_a_weekly_wave():
    model = fit(prepared(table := shops(12, 200)), pretrained("amazon/chronos-bolt-tiny"))

    assert evaluate(model, prepared(table))["mase"] < 2
