/**
 * Puts both records' fields beside each hit's own.
 *
 * @param dlHits        From `searching`.
 * @param dlQueries     The `dlNumbered` rows of a side.
 * @param dlCandidates  Those of the other.
 */
EXPORT sideBySide(dlHits, dlQueries, dlCandidates) := FUNCTIONMACRO
    LOCAL dlHalfRec := {RECORDOF(dlCandidates) - [dlOrdinal], RECORDOF(dlHits)};
    LOCAL dlHalves := JOIN(dlHits, dlCandidates, LEFT.dlCandidate = RIGHT.dlOrdinal,
                           TRANSFORM(dlHalfRec, SELF := LEFT, SELF := RIGHT), HASH);
    RETURN JOIN(dlHalves, dlQueries, LEFT.dlQuery = RIGHT.dlOrdinal,
                TRANSFORM({RECORDOF(dlQueries) - [dlOrdinal], dlHalfRec}, SELF := LEFT, SELF := RIGHT), HASH);
ENDMACRO;
