/**
 * Puts each answer beside its own record. Both come in one order on every worker.
 *
 * @param dlOwn      The caller's records.
 * @param dlReplies  From scoring.answers.
 * @param dlPrefix   A constant to put before each added field's name.
 */
EXPORT withAnswers(dlOwn, dlReplies, dlPrefix) := FUNCTIONMACRO
    #EXPORTXML(dlOwnFields, RECORDOF(dlOwn))
    #DECLARE(dlDepth) #SET(dlDepth, 0)
    #FOR(dlOwnFields)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #SET(dlDepth, %dlDepth% - 1)
            #ELSE
                #IF(%dlDepth% = 0 AND
                    REGEXFIND('^' + dlPrefix + '(prediction|value|confidence|outputs|problem)$', %'{@name}'%, NOCASE))
                    #ERROR('The records already have a field "' + %'{@name}'% + '", which model.score adds. ' +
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
        UTF8 #EXPAND(dlPrefix + 'prediction');
        REAL8 #EXPAND(dlPrefix + 'value');
        REAL8 #EXPAND(dlPrefix + 'confidence');
        SET OF REAL8 #EXPAND(dlPrefix + 'outputs');
        UTF8 #EXPAND(dlPrefix + 'problem');
    END;
    RETURN COMBINE(dlOwn, dlReplies, TRANSFORM(dlScoredRec,
        SELF.#EXPAND(dlPrefix + 'prediction') := RIGHT.prediction,
        SELF.#EXPAND(dlPrefix + 'value') := RIGHT.value,
        SELF.#EXPAND(dlPrefix + 'confidence') := RIGHT.confidence,
        SELF.#EXPAND(dlPrefix + 'outputs') := RIGHT.outputs,
        SELF.#EXPAND(dlPrefix + 'problem') := RIGHT.problem,
        SELF := LEFT), LOCAL);
ENDMACRO;
