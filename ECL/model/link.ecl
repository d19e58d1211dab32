/**
 * Finds the pairs of records that match, without trying every pair. See docs/linking.md.
 *
 * @param trained       A model that was trained on Datasets.pairs.
 * @param leftRecords   Records whose fields are named as in training, but for the prefix.
 * @param rightRecords  The records to look among. Leave it out, or repeat the first name, to link a file
 *                      with itself. Each pair then comes once, and no record is paired with itself.
 * @param candidates    How many pairs to score for each record on the left. The default is 10.
 * @param threshold     Overrules the model's own. With 0, every candidate is returned.
 * @param device        auto, cpu or gpu.
 * @param allowUnseen   Fields of one side whose values may nearly all be new, each with its prefix.
 * @return              A row for each match, in the order of the left records and then of the right:
 *                      the left record's fields, each with left_ before its name;
 *                      the right record's fields, each with right_ before its name;
 *                      REAL8 value, the probability that they match.
 */
EXPORT link(trained, leftRecords, rightRecords = '', candidates = -2147483648, threshold = -2147483648,
            device = '\'\'', allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    LOCAL dlLeft := dlInternal.matching.side(leftRecords);
    LOCAL dlIsAlone := #TEXT(rightRecords) IN ['', #TEXT(leftRecords)];
    #IF(dlIsAlone)
        LOCAL dlRight := dlLeft;
    #ELSE
        LOCAL dlRight := dlInternal.matching.side(rightRecords);
    #END
    LOCAL dlUsual := dlInternal.json.number('threshold', threshold) + dlInternal.json.text('device', device) +
                     dlInternal.json.text('allow_unseen', allowUnseen);
    LOCAL dlFound := dlInternal.matching.searching.pairs(trained.parts, dlLeft.dlPrepared, dlRight.dlPrepared, dlIsAlone,
                                                         dlUsual + dlInternal.json.whole('candidates', candidates));
    LOCAL dlPairs := NOFOLD(dlInternal.matching.sideBySide(dlFound, dlLeft, 'left_', dlRight, 'right_'));
    LOCAL dlAnswers := dlInternal.scoring.links(trained.parts, dlInternal.pack(dlPairs, U8''), dlUsual);
    LOCAL dlScored := dlInternal.withAnswers(dlPairs, dlAnswers, '', 'REAL8 value; BOOLEAN dlIsMatch;');
    RETURN PROJECT(SORT(dlScored(dlIsMatch), dlQuery, dlCandidate, SKEW(1.0)),
                   {RECORDOF(dlScored) - [dlQuery, dlCandidate, dlIsMatch]});
ENDMACRO;
