// Finds the records in one file that mean the same person, and gives each person one number.
// The people are generated from syllables. docs/linking.md explains each step.
IMPORT model, Datasets FROM DeepLearning.ECL;

personRec := RECORD
    UNSIGNED8 id;
    STRING name;
    STRING street;
    UNSIGNED4 born;
    UNSIGNED8 person;  // the truth, which a real file lacks
END;

STRING syllable(UNSIGNED seed) := 'bdfgklmnprstvz'[seed % 14 + 1] + 'aeiou'[seed DIV 14 % 5 + 1];
STRING word(UNSIGNED seed) := DEFINE syllable(seed) + syllable(seed DIV 70) + syllable(seed DIV 4900);
STRING mistyped(STRING text, UNSIGNED seed) := DEFINE FUNCTION
    place := seed DIV 3 % LENGTH(text) + 1;
    RETURN IF(seed % 3 = 0, text[..place - 1] + text[place + 1..], text);
END;

// Each person has three records. Every two people are one family, at one address.
personRec generated(UNSIGNED id) := TRANSFORM
    person := (id - 1) DIV 3;
    family := HASH32(person DIV 2, 'family');
    SELF.id := id;
    SELF.name := mistyped(word(HASH32(person, 'given')) + ' ' + word(family), HASH32(id, 'name'));
    SELF.street := mistyped((STRING)(family % 97 + 1) + ' ' + word(family DIV 97) + ' road', HASH32(id, 'street'));
    SELF.born := IF(HASH32(id) % 10 = 0, 0, (1960 + HASH32(person) % 23) * 10000 + (person % 12 + 1) * 100 + person % 28 + 1);
    SELF.person := person;
END;
checked := DATASET(900, generated(COUNTER + 9000), DISTRIBUTED);
people := DATASET(900, generated(COUNTER), DISTRIBUTED);

// 1. Learn from pairs whose answer is known. Like the candidates to come, they all have something in common.
sideRec := {STRING name, STRING street, UNSIGNED4 born};
labelled := JOIN(checked, checked, LEFT.id < RIGHT.id AND
                 (LEFT.person DIV 2 = RIGHT.person DIV 2 OR (LEFT.born = RIGHT.born AND LEFT.born > 0) OR
                  LEFT.name[..3] = RIGHT.name[..3] OR LEFT.street[..5] = RIGHT.street[..5]),
                 TRANSFORM({sideRec a, sideRec b, BOOLEAN same},
                           SELF.a := LEFT, SELF.b := RIGHT, SELF.same := LEFT.person = RIGHT.person), ALL);
trained := model.fit(model.init(), Datasets.pairs(labelled, 'same', 'a.', 'b.', unknown := 'a.born, b.born: 0'),
                     epochs := 5);

// 2. Link the file with itself. One false link would merge two people, so the threshold is high.
links := model.link(trained, people, threshold := 0.9);

// 3. Each record takes the least number among those that it is linked with, until none changes.
edges := TABLE(links, {UNSIGNED8 one := left_id, UNSIGNED8 other := right_id}) +
         TABLE(links, {UNSIGNED8 one := right_id, UNSIGNED8 other := left_id}) : INDEPENDENT;
memberRec := {UNSIGNED8 id, UNSIGNED8 entity, BOOLEAN hasChanged};

DATASET(memberRec) spread(DATASET(memberRec) members) := FUNCTION
    offers := JOIN(members(hasChanged), edges, LEFT.id = RIGHT.one,
                   TRANSFORM(memberRec, SELF.id := RIGHT.other, SELF := LEFT), HASH);
    kept := PROJECT(members, TRANSFORM(memberRec, SELF.hasChanged := FALSE, SELF := LEFT));
    RETURN DEDUP(SORT(DISTRIBUTE(kept + offers, HASH32(id)), id, entity, hasChanged, LOCAL), id, LOCAL);
END;

alone := PROJECT(people, TRANSFORM(memberRec, SELF.id := LEFT.id, SELF.entity := LEFT.id, SELF.hasChanged := TRUE));
members := LOOP(alone, EXISTS(ROWS(LEFT)(hasChanged)), spread(ROWS(LEFT)));
entities := JOIN(people, members, LEFT.id = RIGHT.id,
                 TRANSFORM({UNSIGNED8 entity, personRec}, SELF.entity := RIGHT.entity, SELF := LEFT));

OUTPUT(CHOOSEN(links, 10), NAMED('links'));
OUTPUT(SORT(entities, entity, id), NAMED('entities'), ALL);
