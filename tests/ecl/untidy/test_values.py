"""Values that are easy to misread keep their meaning on Thor, and scoring leaves rows as they are."""

import pytest

# A parcel's depot follows from its code's last digit and its town. Six codes share each REAL8.
PARCELS = """
parcelRec := RECORD
    UNSIGNED8 id; DECIMAL19 code; STRING town; STRING depot;
    DECIMAL38_6 sum; QSTRING short; DATA raw; VARSTRING latin; EBCDIC STRING2 old; REAL4 ratio;
END;
sprayed(UTF8 text) := (STRING)FROMUNICODE(text, 'utf-8');
townOf(UNSIGNED n) := CHOOSE(1 + n DIV 6 % 3, U8'Köln', U8'Łódź', U8'Évora');
depotOf(UNSIGNED n) := IF(n % 6 < 2 OR townOf(n) = U8'Łódź', U8'Zürich', U8'Genève');
parcels := DATASET(900, TRANSFORM(parcelRec,
    SELF.id := 18446744073709550000 + COUNTER,
    SELF.code := 7000100020003000400D + COUNTER % 6,
    SELF.town := sprayed(townOf(COUNTER)),
    SELF.depot := sprayed(depotOf(COUNTER)),
    SELF.sum := -12345678901234567890123456789012.000001D - COUNTER,
    SELF.short := 'Q' + COUNTER, SELF.raw := x'00FF' + (DATA)(STRING)COUNTER, SELF.latin := 'caf\\351 ',
    SELF.old := 'ab', SELF.ratio := 1 / COUNTER), DISTRIBUTED);
numberOf(UNSIGNED8 id) := id - 18446744073709550000;
prepared := Datasets.fromRecords(parcels, 'depot', 'code, town', roles := 'code: category');
"""


@pytest.fixture(scope="module")
def parcels(site):
    return site.run(
        PARCELS
        + """
        trained := model.fit(model.mlp([16], dropout := 0), prepared, epochs := 10, learningRate := 0.03);
        model.save(trained, '~tests::depots');
        OUTPUT(Datasets.describe(Datasets.fromRecords(parcels, 'depot', 'id, code, sum')), NAMED('fields'));
        scored := model.score(trained, parcels);
        OUTPUT(COUNT(scored(prediction = depotOf(numberOf(id)))), NAMED('right'));
        OUTPUT(COUNT(scored(prediction = TOUNICODE((DATA)depot, 'utf-8'))), NAMED('like_target'));
        bytesOf(DATASET(parcelRec) some) := PROJECT(NOFOLD(some), TRANSFORM({DATA v}, SELF.v := TRANSFER(DATASET(LEFT), DATA)));
        OUTPUT(bytesOf(parcels), ALL, NAMED('given'));
        OUTPUT(bytesOf(PROJECT(scored, parcelRec)), ALL, NAMED('returned'));
        retyped := TABLE(parcels, {id, UNSIGNED8 code := code, UTF8 town := townOf(numberOf(id))});
        OUTPUT(SUM(model.score(trained, retyped), IF(prediction = depotOf(numberOf(id)), 1, 0)), NAMED('retyped'));
        strangers := DATASET([{0, U8''}, {5, U8'Oslo'}, {5, U8'Łódź'}], {DECIMAL19 code; UTF8 town});
        OUTPUT(model.score(trained, strangers, badRows := 'keep'), {prediction, problem}, NAMED('kept'));
        OUTPUT(SUM(model.score(trained, strangers, allowUnseen := '*'), IF(value > 0, 1, 0)), NAMED('allowed'));"""
    )


def test_decimal_codes_of_19_digits_stay_apart(parcels):
    assert parcels["right"] == 900


def test_describe_counts_wide_numbers_exactly(parcels):
    counts = {row["field"]: row["distinct"] for row in parcels["fields"]}

    assert (counts["id"], counts["code"], counts["sum"]) == (900, 6, 900)


def test_utf8_in_a_string_is_the_same_town_as_in_a_utf8_field_and_is_predicted_as_text(parcels):
    assert (parcels["retyped"], parcels["like_target"]) == (900, 900)


def test_scoring_changes_no_byte_of_a_row(parcels):
    assert len(parcels["given"]) == 900
    assert parcels["returned"] == parcels["given"]


@pytest.mark.parametrize("target", ["thor", pytest.param("hthor", marks=pytest.mark.long), "roxie"])
def test_scored_rows_keep_their_groups_and_their_order(site, parcels, target):
    # The fifth group starts on one worker and ends on the other.
    workunit = site.run(
        PARCELS
        + """
        trained := model.load('~tests::depots');
        batches := GROUP(TABLE(parcels, {n := numberOf(id), code, town}), (n - 1) DIV 100);
        backwards := SORT(batches, -n);
        scored := model.score(trained, batches);
        OUTPUT(TABLE(scored, {size := COUNT(GROUP), hits := COUNT(GROUP, prediction = depotOf(n))}), NAMED('groups'));
        OUTPUT(DEDUP(model.explain(trained, backwards), TRUE), {n}, NAMED('explained'));
        OUTPUT(DEDUP(model.features(trained, backwards), TRUE), {n}, NAMED('features'));""",
        target,
    )

    assert workunit["groups"] == [{"size": 100, "hits": 100}] * 9
    lasts = [{"n": n} for n in range(100, 901, 100)]
    assert (workunit["explained"], workunit["features"]) == (lasts, lasts)


def test_a_field_of_unseen_values_fails_the_job_by_name_unless_that_is_allowed(site, parcels):
    moved = f"""{PARCELS}
        trained := model.load('~tests::depots');
        moved := PROJECT(parcels, TRANSFORM(parcelRec, SELF.town := 'Town ' + LEFT.id % 5, SELF := LEFT));
        labelled := Datasets.fromRecords(moved, 'depot');"""

    refused = site.attempt(moved + "OUTPUT(SUM(model.score(trained, moved), IF(value > 0, 1, 0)));")
    allowed = site.run(
        moved
        + """OUTPUT(SUM(model.score(trained, moved, allowUnseen := 'town'), IF(value > 0, 1, 0)) +
                    SUM(model.explain(trained, moved, allowUnseen := 'town'), IF(value > 0, 1, 0)) +
                    SUM(model.features(trained, moved, allowUnseen := '*'), IF(EXISTS(features), 1, 0)) +
                    SUM(model.predict(trained, moved, allowUnseen := 'town'), IF(EXISTS(class), 1, 0)) +
                    model.evaluate(trained, labelled, allowUnseen := 'town').rowCount, NAMED('answered'));"""
    )

    assert 'Field "town"' in refused.error
    assert "allowUnseen" in refused.error
    assert allowed["answered"] == 5 * 900


def test_a_row_that_holds_nothing_known_is_a_bad_row(parcels):
    assert [row["prediction"] for row in parcels["kept"]] == ["", "", "Zürich"]
    assert ["allowUnseen" in row["problem"] for row in parcels["kept"]] == [True, True, False]
    assert parcels["allowed"] == 3


def test_fields_that_share_an_embedding_give_a_word_one_meaning(site):
    # Each field has words of its own, and ranks the others differently.
    workunit = site.run(
        """pairs := DATASET(200, TRANSFORM({STRING asked; STRING told; BOOLEAN y},
            SELF.asked := IF(COUNTER % 4 = 0, 'pear', 'fig and fig'),
            SELF.told := IF(COUNTER % 5 = 0, 'fig', 'pear or pear'), SELF.y := COUNTER % 4 = 0));
        words := model.add.label(model.add.embedding(model.add.input(model.init(), 'asked'), 3), 'words');
        asked := model.add.label(model.add.GlobalMaxPooling1D(words), 'first');
        told := model.add.GlobalMaxPooling1D(model.add.again(model.add.input(asked, 'told'), 'words'));
        network := model.add.head(model.add.concatenate(told, ['first']));
        trained := model.fit(network, Datasets.fromRecords(pairs, 'y', roles := 'asked, told: text'), epochs := 1);
        alike := DATASET([{'fig', 'fig'}, {'pear', 'pear'}, {'or', 'or'}], {STRING asked; STRING told});
        OUTPUT(model.features(trained, alike), {features}, NAMED('vectors'));"""
    )

    vectors = [row["features"] for row in workunit["vectors"]]
    assert [vector[:3] for vector in vectors] == [vector[3:] for vector in vectors]
    assert len(set(map(tuple, vectors))) == 3
