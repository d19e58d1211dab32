IMPORT $.^.Internal.description;

/** An empty network, to add layers to. Given one, model.fit picks a network that suits the data. */
EXPORT STRING init() := description.empty;
