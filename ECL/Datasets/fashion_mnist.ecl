IMPORT $.^.Internal;

/**
 * Fashion-MNIST's pictures of clothes, from `hpcc-dl datasets spray fashionmnist`.
 *
 * It has LoadTrainData, LoadTestData, LoadData, makeNumpy, read, trainRecords and testRecords.
 */
EXPORT fashion_mnist := Internal.greyImages('~fashionmnist');
