/**
 * Packs records of any layout as prepared data.
 *
 * Each record is copied into a twin layout that has only the types Python reads.
 * A DICTIONARY is left out.
 *
 * @param dlRecords    The records.
 * @param dlSelection  The JSON members that say what the fields are for.
 */
EXPORT pack(dlRecords, dlSelection) := FUNCTIONMACRO
    IMPORT #$.layouts AS dlLayouts;
    #EXPORTXML(dlFields, RECORDOF(dlRecords))
    #DECLARE(dlTwin) #SET(dlTwin, '')
    #DECLARE(dlOpen) #SET(dlOpen, '')  // a letter for each record (r) or dataset (d) we are inside
    #DECLARE(dlType)
    #DECLARE(dlIsConverted) #SET(dlIsConverted, 'FALSE')
    #FOR(dlFields)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #IF(%'dlOpen'%[1] = 'r')
                    #APPEND(dlTwin, '} ' + %'{@name}'% + '; ')
                #ELSEIF(%'dlOpen'%[1] = 'd')
                    #APPEND(dlTwin, '}) ' + %'{@name}'% + '; ')
                #END
                #SET(dlOpen, %'dlOpen'%[2..])
            #ELSEIF(%'{@ecltype}'%[1..10] = 'dictionary')
                #SET(dlOpen, 'x' + %'dlOpen'%)
            #ELSEIF(%'dlOpen'%[1] = 'x')
                #IF(%'{@isRecord}'% + %'{@isDataset}'% != '')
                    #SET(dlOpen, 'x' + %'dlOpen'%)
                #END
            #ELSEIF(%'{@isRecord}'% != '')
                #APPEND(dlTwin, '{')
                #SET(dlOpen, 'r' + %'dlOpen'%)
            #ELSEIF(%'{@isDataset}'% != '')
                #APPEND(dlTwin, 'dataset({')
                #SET(dlOpen, 'd' + %'dlOpen'%)
            #ELSE
                #SET(dlType, dlLayouts.packedType(%'{@ecltype}'%))
                #IF(%'dlType'% = '')
                    #ERROR('Field "' + %'{@name}'% + '": expected one of ECL\'s own types, received ' +
                           %'{@ecltype}'% + '. PROJECT it to one.')
                #ELSEIF(%'dlType'% != %'{@ecltype}'%)
                    #SET(dlIsConverted, 'TRUE')
                #END
                #APPEND(dlTwin, %'dlType'% + ' ' + %'{@name}'% + '; ')
            #END
        #END
    #END
    LOCAL dlTwinRec := {%dlTwin%};
    // Without NOFOLD the compiler merges TRANSFER into a CSV read, where there is no row to copy.
    LOCAL dlTwins := NOFOLD(PROJECT(UNGROUP(dlRecords), TRANSFORM(dlTwinRec, SELF := LEFT)));
    // A dataset's bytes hold its child datasets in full, where a row's hold only pointers to them.
    LOCAL dlPacked := PROJECT(dlTwins, TRANSFORM({DATA bytes}, SELF.bytes := TRANSFER(DATASET(LEFT), DATA)));
    RETURN #$.blocks(dlPacked, %'dlTwin'%, %dlIsConverted%, dlSelection);
ENDMACRO;
