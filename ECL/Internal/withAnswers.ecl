/**
 * Puts each answer beside its own record. Both come in one order on every worker.
 *
 * @param dlOwn      The caller's records, in NOFOLD. Otherwise the compiler would drop a GROUP that
 *                   moves rows between workers from the copy that is scored, and not from this one.
 * @param dlReplies  From scoring.
 * @param dlPrefix   A constant to put before each added field's name.
 * @param dlAdded    A constant: the fields to take from the answers, each declared as in a RECORD.
 */
EXPORT withAnswers(dlOwn, dlReplies, dlPrefix, dlAdded) := FUNCTIONMACRO
    #EXPORTXML(dlOwnFields, RECORDOF(dlOwn))
    #DECLARE(dlDepth) #SET(dlDepth, 0)
    #DECLARE(dlTaken) #SET(dlTaken, REGEXREPLACE('[^;]* (\\w+);', dlAdded, ' ' + dlPrefix + '$1') + ' ')
    #FOR(dlOwnFields)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #SET(dlDepth, %dlDepth% - 1)
            #ELSE
                #IF(%dlDepth% = 0 AND REGEXFIND(' ' + %'{@name}'% + ' ', %'dlTaken'%, NOCASE))
                    #ERROR('The records already have a field "' + %'{@name}'% + '", which this call adds. ' +
                           'Pass a prefix, as in prefix := \'dl_\'.')
                #END
                #IF(%'{@isRecord}'% + %'{@isDataset}'% != '' OR %'{@ecltype}'%[1..10] = 'dictionary')
                    #SET(dlDepth, %dlDepth% + 1)
                #END
            #END
        #END
    #END
    LOCAL dlScoredRec := RECORD
        RECORDOF(dlOwn);
        #EXPAND(REGEXREPLACE(' (\\w+);', dlAdded, ' ' + dlPrefix + '$1;'))
    END;
    // COMBINE needs the same groups in both inputs. COUNTER starts again in each group.
    LOCAL dlPlaces := UNGROUP(PROJECT(dlOwn, TRANSFORM({UNSIGNED8 dlPlace}, SELF.dlPlace := COUNTER), LOCAL));
    LOCAL dlAligned := GROUP(COMBINE(dlReplies, dlPlaces, LOCAL), ordinal - dlPlace, LOCAL);
    RETURN COMBINE(dlOwn, dlAligned, TRANSFORM(dlScoredRec,
        #EXPAND(REGEXREPLACE('[^;]* (\\w+);', dlAdded, 'SELF.' + dlPrefix + '$1 := RIGHT.$1, '))
        SELF := LEFT), LOCAL);
ENDMACRO;
