IMPORT $.^.Internal;

/**
 * IMDB film reviews, as data_types.wordsRec, from `hpcc-dl datasets spray imdb`. A label of 1 is praise.
 *
 * It has LoadTrainData, LoadTestData, trainRecords and testRecords. imdb_text has the same reviews as text.
 */
EXPORT imdb := Internal.wordLists('~imdb');
