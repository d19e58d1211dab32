/**
 * Tells a trained model, which is a row or a module, from an encoder's description, which is a string.
 *
 * @return  A module of `dlModel`, its parts, and `dlNetwork`. One of them is empty.
 */
EXPORT given(dlTrained) := FUNCTIONMACRO
    IMPORT #$.^.^.Datasets.data_types AS dlTypes;
    LOCAL dlThing := dlTrained;
    #DECLARE(dlIsText) #SET(dlIsText, 0)
    #IF(NOT #ISDEFINED(dlThing.parts))
        // #GETDATATYPE cannot take a row.
        LOCAL dlHolder := {TYPEOF(dlThing) dlField};
        #EXPORTXML(dlHeldFields, dlHolder)
        #FOR(dlHeldFields)
            #FOR(Field)
                #IF(%'{@name}'% = 'dlfield' AND REGEXFIND('^(string|utf8)', %'{@ecltype}'%))
                    #SET(dlIsText, 1)
                #END
            #END
        #END
    #END
    RETURN MODULE
    #IF(%dlIsText% = 1)
        EXPORT dlModel := DATASET([], dlTypes.modelPart);
        EXPORT STRING dlNetwork := (STRING)dlThing;
    #ELSE
        EXPORT dlModel := dlThing.parts;
        EXPORT STRING dlNetwork := '';
    #END
    END;
ENDMACRO;
