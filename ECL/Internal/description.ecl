IMPORT $.json;

/** Builds the JSON that describes a network. */
EXPORT description := MODULE
    EXPORT STRING empty := '{"format": 1, "layers": []}';

    /** Adds a layer, given its Keras class and its arguments as JSON members. */
    EXPORT STRING append(STRING network, STRING kind, UTF8 arguments = U8'') := FUNCTION
        unclosed := network[1..LENGTH(network) - 2];
        layer := (STRING)json.object(json.text('type', kind) + arguments);
        RETURN unclosed + IF(network = empty, '', ', ') + layer + ']}';
    END;
END;
