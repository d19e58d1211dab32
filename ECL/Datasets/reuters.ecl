IMPORT $.^.Internal;

/**
 * Reuters news wires in 46 topics, as data_types.wordsRec, from `hpcc-dl datasets spray reuters`.
 *
 * It has LoadTrainData, LoadTestData, trainRecords and testRecords.
 */
EXPORT reuters := Internal.wordLists('~reuters');
