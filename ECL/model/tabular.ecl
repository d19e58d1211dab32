IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A network for tables: numbers embedded through bins, then several MLPs whose answers are averaged.
 * Its sizes, and the options that model.fit is not given, follow from the rows and the device.
 *
 * @param hidden   The sizes of each member's hidden layers.
 * @param members  How many MLPs train side by side.
 * @param dropout  The share to drop after each hidden layer.
 */
EXPORT STRING tabular(SET OF INTEGER hidden = [], INTEGER members = json.unset, REAL dropout = json.unset) :=
    description.append(description.empty, 'tabular',
        json.numbers('hidden', hidden) + json.whole('members', members) + json.number('dropout', dropout));
