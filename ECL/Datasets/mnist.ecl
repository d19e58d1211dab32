IMPORT $.^.Internal;

/**
 * MNIST's handwritten digits, from `hpcc-dl datasets spray mnist`.
 *
 * It has LoadTrainData, LoadTestData, LoadData, makeNumpy, read, trainRecords and testRecords.
 */
EXPORT mnist := Internal.greyImages('~mnist');
