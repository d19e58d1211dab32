// Asks whether a month's customers are still like those that the live model learnt from. It needs no labels.
IMPORT model FROM DeepLearning.ECL;
IMPORT $.customers;

UNSIGNED month := 7 : STORED('month');

OUTPUT(model.drift(model.load('~retention::live'), customers.current(month)), NAMED('drift'));
