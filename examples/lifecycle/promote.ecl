// Makes the candidate live, if it is still the very model that the reviewer signed for.
IMPORT model FROM DeepLearning.ECL;

STRING signed := '' : STORED('signed');  // the version at the top of the report

candidate := model.load('~retention::candidate');
IF(candidate.version = signed,
   model.save(candidate, '~retention::live'),
   FAIL('The candidate is version ' + candidate.version + ', but the one signed for is "' + signed + '".'));
