IMPORT $.data_types AS types;

/** House prices in 506 Boston districts of 1970, from `hpcc-dl datasets spray bostonhousing`. */
EXPORT boston_housing := MODULE
    EXPORT districtRec := RECORD
        REAL8 price;    // the median home's, in thousands of dollars
        REAL8 crim;     // crimes a head
        REAL8 zn;       // per cent of residential land zoned for large lots
        REAL8 indus;    // per cent of land in business other than retail
        REAL8 chas;     // 1 beside the Charles River
        REAL8 nox;      // nitrogen oxides in the air
        REAL8 rm;       // rooms a home
        REAL8 age;      // per cent of homes built before 1940
        REAL8 dis;      // distance from centres of work
        REAL8 rad;      // access to highways
        REAL8 tax;      // property tax on $10,000
        REAL8 ptratio;  // pupils a teacher
        REAL8 b;        // encodes a racist assumption: see datasets/README.md
        REAL8 lstat;    // per cent of people of "lower status"
    END;

    SHARED read(STRING split) := DATASET('~bostonhousing::' + split, districtRec, CSV);

    EXPORT trainRecords := read('train');
    EXPORT testRecords := read('test');
    EXPORT DATASET(types.np) LoadTrainData() := $.fromRecords(trainRecords, 'price');
    EXPORT DATASET(types.np) LoadTestData() := $.fromRecords(testRecords, 'price');
END;
