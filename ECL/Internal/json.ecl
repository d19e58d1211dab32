/** Writes JSON. A member whose value is unset becomes null, and Python supplies the default. */
EXPORT json := MODULE
    EXPORT INTEGER unset := -2147483648;

    SHARED UTF8 member(STRING name, UTF8 value) := (UTF8)('"' + name + '": ') + value;
    SHARED UTF8 unless(BOOLEAN isUnset, UTF8 value) := IF(isUnset, U8'null', value);
    SHARED UTF8 quoted(UTF8 value) := TOJSON(ROW({value}, {UTF8 v}))[6..];

    // TOJSON puts quotes round eight-byte integers.
    EXPORT UTF8 list(SET OF INTEGER values) :=
        REGEXREPLACE('"', (STRING)TOJSON(ROW({values}, {SET OF INTEGER v {XPATH('v')}}))[6..], '');

    // Each of these is a member with a comma before it, so that members are joined with +.
    EXPORT UTF8 raw(STRING name, UTF8 value) := U8', ' + member(name, value);
    EXPORT UTF8 text(STRING name, UTF8 value) := raw(name, unless(value = U8'', quoted(value)));
    EXPORT UTF8 whole(STRING name, INTEGER value) := raw(name, unless(value = unset, (UTF8)(STRING)value));
    EXPORT UTF8 number(STRING name, REAL8 value) := raw(name, unless(value = unset, (UTF8)(STRING)value));
    EXPORT UTF8 flag(STRING name, BOOLEAN value) := raw(name, unless(NOT value, U8'true'));
    EXPORT UTF8 texts(STRING name, SET OF STRING values) :=
        raw(name, TOJSON(ROW({values}, {SET OF STRING v {XPATH('v')}}))[6..]);
    EXPORT UTF8 numbers(STRING name, SET OF INTEGER values) := raw(name, list(values));

    EXPORT UTF8 object(UTF8 members) := U8'{' + members[3..] + U8'}';
END;
