// Invented customers, in place of your own files. From month 7 there is a new plan, flex, whose customers often leave.
EXPORT customers := MODULE
    EXPORT layout := RECORD
        UNSIGNED8 id;
        STRING plan;
        STRING region;
        UNSIGNED2 tenure;  // in months
        DECIMAL7_2 monthlyBill;
        UNSIGNED1 complaints;
    END;

    // A number from 0 to 1, which is always the same for one customer and purpose.
    SHARED REAL chance(UNSIGNED8 id, STRING purpose) := (>UNSIGNED4<)HASHMD5(id, purpose) / POWER(2, 32);

    SHARED {layout, STRING3 churned} invented(UNSIGNED month, UNSIGNED8 id) := TRANSFORM
        SELF.id := id;
        SELF.plan := CHOOSE(1 + chance(id, 'plan') * IF(month < 7, 3, 4), 'basic', 'family', 'business', 'flex');
        SELF.region := CHOOSE(1 + chance(id, 'region') * 4, 'north', 'south', 'east', 'west');
        SELF.tenure := 1 + chance(id, 'tenure') * 72;
        SELF.monthlyBill := 20 + chance(id, 'bill') * 80;
        SELF.complaints := POWER(chance(id, 'complaints'), 3) * 5;
        logOdds := SELF.complaints + SELF.monthlyBill / 40 - SELF.tenure / 20 - 3 +
                   CASE(SELF.plan, 'basic' => 1, 'flex' => 3, 0);
        SELF.churned := IF(chance(id, 'churned') < 1 / (1 + EXP(-logOdds)), 'yes', 'no');
    END;

    // A month's customers as they are known later, with whether each one left.
    EXPORT labelled(UNSIGNED month) := DATASET(4000, invented(month, month * 10000 + COUNTER), DISTRIBUTED);

    // The same as they are known at the time.
    EXPORT current(UNSIGNED month) := PROJECT(labelled(month), layout);
END;
