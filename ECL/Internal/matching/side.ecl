/**
 * One side of a search.
 *
 * @param dlRecords  The records. They are stored, since the search and the join that follows it must
 *                   number them alike, and Thor may give rows in another order each time. Each call
 *                   stores them anew, so records that are both sides need the same one for both.
 * @return           A module of `dlPrepared`, the records as prepared data, and `dlNumbered`, in which
 *                   each row has a record in `dlRow` and its ordinal in `dlOrdinal`.
 */
EXPORT side(dlRecords) := FUNCTIONMACRO
    IMPORT #$.^ AS dlInside;
    LOCAL dlStored := PROJECT(UNGROUP(dlRecords), TRANSFORM({UNSIGNED8 dlOrdinal, RECORDOF(dlRecords) dlRow},
                              SELF.dlOrdinal := COUNTER, SELF.dlRow := LEFT)) : INDEPENDENT;
    LOCAL dlOwn := PROJECT(dlStored, TRANSFORM(RECORDOF(dlRecords), SELF := LEFT.dlRow));
    LOCAL dlBlocks := dlInside.pack(dlOwn, U8'');
    RETURN MODULE
        EXPORT dlPrepared := dlBlocks;
        EXPORT dlNumbered := dlStored;
    END;
ENDMACRO;
