IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A network for one sequence, text or tokens field, which reads it in order with GRU layers.
 *
 * @param hidden   The layers' sizes. By default [64].
 * @param dropout  The share to drop. By default 0.2.
 */
EXPORT STRING recurrent(SET OF INTEGER hidden = [], REAL dropout = json.unset) :=
    description.append(description.empty, 'recurrent',
        json.numbers('hidden', hidden) + json.number('dropout', dropout));
