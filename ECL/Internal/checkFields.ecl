/**
 * Stops the compiler at the first name that is not a field of the records.
 *
 * @param dlRecords  The records.
 * @param dlNames    A constant: names with commas between. A nested field is `parent.field`.
 * @return           The records.
 */
EXPORT checkFields(dlRecords, dlNames) := FUNCTIONMACRO
    IMPORT #$.layouts AS dlLayouts;
    #EXPORTXML(dlChecked, RECORDOF(dlRecords))
    #DECLARE(dlKnown) #SET(dlKnown, '')
    #DECLARE(dlParents) #SET(dlParents, '')
    #FOR(dlChecked)
        #FOR(Field)
            #IF(%'{@isEnd}'% != '')
                #SET(dlParents, REGEXREPLACE('[^.]*[.]$', %'dlParents'%, ''))
            #ELSE
                #APPEND(dlKnown, '|' + %'dlParents'% + %'{@name}'%)
                #IF(%'{@isRecord}'% + %'{@isDataset}'% != '' OR %'{@ecltype}'%[1..10] = 'dictionary')
                    #APPEND(dlParents, %'{@name}'% + '.')
                #END
            #END
        #END
    #END
    #DECLARE(dlStray) #SET(dlStray, dlLayouts.firstUnknown(dlNames, %'dlKnown'%[2..]))
    #IF(%'dlStray'% != '')
        #ERROR('The records have no field "' + %'dlStray'% + '". They have: ' +
               REGEXREPLACE('[|]', REGEXFIND('^.{1,300}(?=[|]|$)', %'dlKnown'%[2..], 0), ', ') +
               IF(LENGTH(%'dlKnown'%) > 301, ' and more.', '.'))
    #END
    RETURN dlRecords;
ENDMACRO;
