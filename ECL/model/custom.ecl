IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A network that is written in Python, with Keras or PyTorch. docs/networks.md has the details.
 *
 * The source defines build(), which returns a Keras model or a torch.nn.Module, and may take any of
 * `shape`, `outputs` and `vocabulary`. It may also define `loss` and `metrics`. The trained model
 * carries the source, so model.load needs allowCode := TRUE.
 *
 * @param source  The Python text, in Latin-1 as any STRING is. It may be indented as a whole.
 * @param inputs  For a network of several inputs, the fields of each: ['image', 'age, income'].
 */
EXPORT STRING custom(STRING source, SET OF STRING inputs = []) :=
    description.append(description.empty, 'custom', json.text('source', source) + json.texts('inputs', inputs));
