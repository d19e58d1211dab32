IMPORT $.^.Datasets.data_types AS types;
IMPORT $.^.Internal.storage;

/**
 * Lists the models that model.save has stored. It asks only Dali, and opens no file.
 *
 * @param names  Logical file names, in which * stands for any characters, as in '~models::*'.
 * @return       A data_types.savedModelRec for each, by name: name, version, created, task, target,
 *               rowCount, fingerprint and wuid; saved and size; previousVersion; and a note.
 */
EXPORT DATASET(types.savedModelRec) list(STRING names = '~*') := storage.list(names);
