"""model.pretrained on Thor. The cluster cannot reach the hub, so it is given folders."""

import json
import shutil

import pytest

from encoders import from_hub, pretrained

REVIEWS = """
reviewRec := {UTF8 text, STRING verdict};
praise := ['A wonderful', 'An excellent', 'A delightful', 'A superb', 'A charming'];
blame := ['A terrible', 'An awful', 'A boring', 'A dreadful', 'A stupid'];
things := ['film', 'story', 'cast', 'script'];
reviews := DATASET(40, TRANSFORM(reviewRec,
    SELF.text := IF(COUNTER <= 20, praise[COUNTER % 5 + 1], blame[COUNTER % 5 + 1]) + ' ' + things[COUNTER % 4 + 1],
    SELF.verdict := IF(COUNTER <= 20, 'good', 'bad')), DISTRIBUTED);
// None of the words that tell these apart is in the training rows.
unseen := DATASET([{'Brilliant and beautiful', 'good'}, {'Horrible, tedious rubbish', 'bad'}], reviewRec);
"""


def test_ecl_describes_a_pretrained_network(site):
    workunit = site.run(
        """
        OUTPUT(model.pretrained('facebook/dinov2-small'), NAMED('frozen'));
        OUTPUT(model.pretrained('/models/"new"', tune := TRUE), NAMED('tuned'));
        """,
        "hthor",
    )

    assert json.loads(workunit["frozen"]) == json.loads(pretrained("facebook/dinov2-small"))
    assert json.loads(workunit["tuned"]) == json.loads(pretrained('/models/"new"', True))


@pytest.mark.long
def test_minilm_trains_on_thor_and_its_saved_model_needs_no_folder(site):
    folder = site.cluster.folder / "modèle"
    shutil.copytree(from_hub("sentence-transformers/all-MiniLM-L6-v2"), folder)
    site.patience, usual = 900, site.patience
    training = site.run(
        f"""{REVIEWS}
        trained := model.fit(model.pretrained(U8'{folder}'), Datasets.fromRecords(reviews, 'verdict', roles := 'text: text'), epochs := 20);
        model.save(trained, '~models::minilm');
        """
    )
    shutil.rmtree(folder)

    scoring = site.run(
        f"""{REVIEWS}
        OUTPUT(TABLE(model.score(model.load('~models::minilm'), unseen), {{verdict, prediction}}), NAMED('scored'));
        """
    )
    site.patience = usual

    assert training.trainings == 1
    assert scoring["scored"] == [{"verdict": word, "prediction": word} for word in ("good", "bad")]
