/**
 * One side of a search.
 *
 * @param dlRecords  The records. They are stored, since the search and the join that follows it must
 *                   number them alike, and Thor may give rows in another order each time.
 * @param dlPrefix   A constant to put before each field's name.
 * @return           A module of `dlPrepared`, the records as prepared data, and `dlNumbered`, the records
 *                   with that prefix and with their ordinals in `dlOrdinal`.
 */
EXPORT side(dlRecords, dlPrefix) := FUNCTIONMACRO
    IMPORT #$.^ AS dlInside;
    #EXPORTXML(dlSideFields, RECORDOF(dlRecords))
    #DECLARE(dlDepth) #SET(dlDepth, 0)
    #DECLARE(dlRenamed) #SET(dlRenamed, '')
    #FOR(dlSideFields)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #SET(dlDepth, %dlDepth% - 1)
            #ELSE
                #IF(%dlDepth% = 0)
                    #APPEND(dlRenamed, ', ' + dlPrefix + %'{@name}'% + ' := dlStored.dlRow.' + %'{@name}'%)
                #END
                #IF(%'{@isRecord}'% + %'{@isDataset}'% != '' OR %'{@ecltype}'%[1..10] = 'dictionary')
                    #SET(dlDepth, %dlDepth% + 1)
                #END
            #END
        #END
    #END
    LOCAL dlStored := PROJECT(UNGROUP(dlRecords), TRANSFORM({UNSIGNED8 dlOrdinal, RECORDOF(dlRecords) dlRow},
                              SELF.dlOrdinal := COUNTER, SELF.dlRow := LEFT)) : INDEPENDENT;
    LOCAL dlOwn := PROJECT(dlStored, TRANSFORM(RECORDOF(dlRecords), SELF := LEFT.dlRow));
    LOCAL dlBlocks := dlInside.pack(dlOwn, U8'');
    LOCAL dlRenamedRows := TABLE(dlStored, {dlOrdinal %dlRenamed%});
    RETURN MODULE
        EXPORT dlPrepared := dlBlocks;
        EXPORT dlNumbered := dlRenamedRows;
    END;
ENDMACRO;
