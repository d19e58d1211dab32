// Learns to classify pictures. First spray each class's folder, as docs/pictures.md shows.
IMPORT model, Datasets FROM DeepLearning.ECL;

INTEGER epochs := 30 : STORED('epochs');

pictures := Datasets.pictures('~pictures::*');
known := pictures(HASH32(label, filename) % 5 != 0);
unseen := pictures(HASH32(label, filename) % 5 = 0);

sorter := model.fit(model.cnn([16, 32, 64]),
                    Datasets.fromRecords(known, 'label', roles := 'image: image[32, 32](fit = crop)'),
                    epochs := epochs, augment := 'flip, crop, rotate: 10', badRows := 'skip');

scored := model.score(sorter, unseen, badRows := 'keep');
readable := scored(problem = U8'');
OUTPUT(COUNT(readable(prediction = (UTF8)label)) / COUNT(readable), NAMED('accuracy'));
OUTPUT(TABLE(scored, {filename, label, prediction, confidence, problem}), NAMED('scored'), ALL);
