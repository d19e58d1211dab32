/** Text functions that the macros call as the program compiles. */
EXPORT layouts := MODULE
    SHARED STRING packedScalar(STRING declared) := MAP(
        REGEXFIND('^(boolean|(integer|unsigned|real|data|string|u?decimal)[0-9_]*)$', declared) => declared,
        REGEXFIND('unsigned|bitfield', declared) => 'unsigned8',
        REGEXFIND('integer', declared) => 'integer8',
        // A UTF8's length counts characters, so it cannot be skipped without being read.
        REGEXFIND('unicode|utf8', declared) => 'unicode',
        REGEXFIND('string', declared) => 'string',
        '');

    /** The type in which a field travels: one of the few that Python reads, or '' for none. */
    EXPORT STRING packedType(STRING declared) := FUNCTION
        element := REGEXFIND('^set of (.*)', declared, 1);
        RETURN IF(element = '', packedScalar(declared), 'set of ' + packedScalar(element));
    END;

    /** The names in entries such as 'a, b: category; c: text'. */
    EXPORT STRING namesIn(STRING entries) := FUNCTION
        unquoted := REGEXREPLACE('\'[^\']*\'|"[^"]*"', entries, '');
        RETURN REGEXREPLACE('\\*', REGEXREPLACE(':[^;]*(;|$)|;', unquoted, ','), '');
    END;

    /** Some names with commas between, each once, and with a nested field's parent in its place. */
    EXPORT STRING topFields(STRING names) := FUNCTION
        tops := REGEXREPLACE('\\s|[.][^,]*', ',' + names + ',', '');
        once := REGEXREPLACE(',(\\w+)(?=,(.*,)?\\1,)', tops, '', NOCASE);
        RETURN REGEXREPLACE('^,+|,+$|,(?=,)', once, '');
    END;

    /** The first of some names with commas between that the pattern `a|b|c` lacks, or ''. */
    EXPORT STRING firstUnknown(STRING names, STRING known) :=
        REGEXFIND(',(?!(?:' + known + '),)([^,]+)', ',' + REGEXREPLACE('\\s', names, '') + ',', 1, NOCASE);

    /** A constant that says whether records are prepared data, as Datasets.series gives. */
    EXPORT isPrepared(dlRecords) := FUNCTIONMACRO
        #EXPORTXML(dlGivenFields, RECORDOF(dlRecords))
        #DECLARE(dlGiven) #SET(dlGiven, '')
        #FOR(dlGivenFields)
            #FOR(Field)
                #APPEND(dlGiven, %'{@name}'% + ' ')
            #END
        #END
        RETURN %'dlGiven'% = 'ordinal sizes bytes ';
    ENDMACRO;
END;
