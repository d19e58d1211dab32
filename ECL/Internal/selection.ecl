IMPORT $.json;

/** The arguments of Datasets.fromRecords, as JSON members. */
EXPORT UTF8 selection(UTF8 target, UTF8 features, UTF8 exclude, UTF8 weight, UTF8 roles,
                      UTF8 unknown, UTF8 task, UTF8 classes, UTF8 exposure) :=
    json.text('target', target) + json.text('features', features) + json.text('exclude', exclude) +
    json.text('weight', weight) + json.text('roles', roles) + json.text('unknown', unknown) +
    json.text('task', task) + json.text('classes', classes) + json.text('exposure', exposure);
