/**
 * Puts both records' fields beside each hit's own.
 *
 * @param dlHits         From `searching`.
 * @param dlQuerySide    From `side`, as is dlCandidateSide.
 * @param dlQueryPrefix  A constant to put before that side's fields, as is dlCandidatePrefix.
 */
EXPORT sideBySide(dlHits, dlQuerySide, dlQueryPrefix, dlCandidateSide, dlCandidatePrefix) := FUNCTIONMACRO
    LOCAL dlQueries := #$.prefixed(dlQuerySide.dlNumbered, dlQueryPrefix);
    LOCAL dlCandidates := #$.prefixed(dlCandidateSide.dlNumbered, dlCandidatePrefix);
    LOCAL dlHalfRec := {RECORDOF(dlCandidates) - [dlOrdinal], RECORDOF(dlHits)};
    LOCAL dlHalves := JOIN(dlHits, dlCandidates, LEFT.dlCandidate = RIGHT.dlOrdinal,
                           TRANSFORM(dlHalfRec, SELF := LEFT, SELF := RIGHT), HASH);
    RETURN JOIN(dlHalves, dlQueries, LEFT.dlQuery = RIGHT.dlOrdinal,
                TRANSFORM({RECORDOF(dlQueries) - [dlOrdinal], dlHalfRec}, SELF := LEFT, SELF := RIGHT), HASH);
ENDMACRO;
