/**
 * A side's records, with `dlOrdinal` and then each of their fields under a new name.
 *
 * @param dlNumberedRows  The `dlNumbered` of a side.
 * @param dlPrefix        A constant to put before each field's name.
 */
EXPORT prefixed(dlNumberedRows, dlPrefix) := FUNCTIONMACRO
    LOCAL dlSource := dlNumberedRows;
    #EXPORTXML(dlSideFields, RECORDOF(dlSource.dlRow))
    #DECLARE(dlDepth) #SET(dlDepth, 0)
    #DECLARE(dlRenamed) #SET(dlRenamed, '')
    #FOR(dlSideFields)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #SET(dlDepth, %dlDepth% - 1)
            #ELSE
                #IF(%dlDepth% = 0)
                    // Without NAMED it would keep any XPATH, and both sides would be output under that.
                    #APPEND(dlRenamed, ', ' + dlPrefix + %'{@name}'% + ' {NAMED(\'' + dlPrefix + %'{@name}'% + '\')}' +
                                       ' := dlSource.dlRow.' + %'{@name}'%)
                #END
                #IF(%'{@isRecord}'% + %'{@isDataset}'% != '' OR %'{@ecltype}'%[1..10] = 'dictionary')
                    #SET(dlDepth, %dlDepth% + 1)
                #END
            #END
        #END
    #END
    RETURN TABLE(dlSource, {dlOrdinal %dlRenamed%});
ENDMACRO;
