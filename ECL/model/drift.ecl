/**
 * Compares records with those that a model was trained on. Each of Thor's workers sums up a share.
 * Fields are matched by name, and the target need not be among them.
 *
 * @param trained  The model.
 * @param records  The records, of any layout.
 * @param device   auto, cpu or gpu.
 * @return         A data_types.driftRec for each field, and a last one for '(prediction)':
 *                 field, role and drifted; stabilityIndex; missingShare, unseenShare and
 *                 outOfRangeShare, each beside training's; and a note that says what changed.
 */
EXPORT drift(trained, records, device = '\'\'') := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    RETURN dlInternal.drift(trained.parts, dlInternal.pack(records, U8''), device);
ENDMACRO;
