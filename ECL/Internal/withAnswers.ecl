/**
 * Puts each answer beside its own record. Both come in one order on every worker.
 *
 * @param dlOwn      The caller's records.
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
    RETURN COMBINE(dlOwn, dlReplies, TRANSFORM(dlScoredRec,
        #EXPAND(REGEXREPLACE('[^;]* (\\w+);', dlAdded, 'SELF.' + dlPrefix + '$1 := RIGHT.$1, '))
        SELF := LEFT), LOCAL);
ENDMACRO;
