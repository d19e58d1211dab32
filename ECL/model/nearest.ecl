/**
 * Each query's nearest candidates, by the vectors that model.features gives. See docs/neighbours.md.
 *
 * The search is approximate where there are over 50,000 candidates and over 5,000 queries. A record
 * that holds nothing that the model knows is left out, with a warning.
 *
 * @param trained      A trained model, or an encoder from model.pretrained that has had no training.
 * @param queries      The records to find neighbours for. Fields are matched by name.
 * @param candidates   The records to look among. They stay spread over the workers.
 * @param most         How many neighbours a query. The default is 10.
 * @param metric       'cosine', which is 1 less the cosine and is the default, or 'euclidean'.
 * @param exact        Try every pair, however many there are.
 * @param layer        A name or position in trained.layers. The default is what feeds the last layer.
 * @param fields       What an untrained encoder reads: by default every string, or the one DATA field.
 * @param queryFields  What it reads of the queries, where theirs have other names.
 * @param badRows      'fail', or 'skip' to leave a bad row out.
 * @param device       auto, cpu or gpu, for making the vectors.
 * @param allowUnseen  Fields whose values may nearly all be new. '*' also keeps a row with none known.
 * @return             A row for each neighbour, in the order of the queries and then of rank:
 *                     the query's fields, each with query_ before its name;
 *                     the candidate's fields, each with candidate_ before its name;
 *                     UNSIGNED4 ranking, from 1. Of two that are as near, the earlier candidate is first;
 *                     REAL8 distance.
 */
EXPORT nearest(trained, queries, candidates, most = -2147483648, metric = '\'\'', exact = FALSE, layer = '\'\'',
               fields = '\'\'', queryFields = '\'\'', badRows = '\'\'', device = '\'\'',
               allowUnseen = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal.matching AS dlMatching;
    LOCAL dlGiven := dlMatching.given(trained);
    LOCAL dlAsking := dlMatching.side(queries);
    LOCAL dlHeld := dlMatching.side(candidates);
    LOCAL dlOptions := dlMatching.searching.usual(most, metric, exact, (STRING)(layer), fields, queryFields,
                                                  badRows, device, allowUnseen);
    LOCAL dlNearest := dlMatching.searching.nearest(dlGiven.dlModel, dlGiven.dlNetwork, dlAsking.dlPrepared, dlHeld.dlPrepared, dlOptions);
    LOCAL dlJoined := dlMatching.sideBySide(dlNearest, dlAsking, 'query_', dlHeld, 'candidate_');
    RETURN PROJECT(SORT(dlJoined, dlQuery, ranking, SKEW(1.0)), {RECORDOF(dlJoined) - [dlQuery, dlCandidate]});
ENDMACRO;
