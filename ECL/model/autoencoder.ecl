IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * Dense layers that narrow to a code and widen again, for the task 'reconstruction'.
 *
 * @param hidden  The narrowing half's sizes, of which the last is the code's.
 */
EXPORT STRING autoencoder(SET OF INTEGER hidden) :=
    description.append(description.empty, 'autoencoder', json.numbers('hidden', hidden));
