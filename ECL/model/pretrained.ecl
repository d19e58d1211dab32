IMPORT $.^.Internal.description;
IMPORT $.^.Internal.json;

/**
 * A text or image encoder that others have trained, with its own preprocessing and a new head.
 * The trained model holds all of it, and scores without the hub or the folder.
 *
 * Needs `scripts/install --with pretrained`. See docs/networks.md. For Datasets.series it is a
 * Chronos-Bolt model, which forecasts without training and needs `--with chronos`.
 *
 * @param name  A model on Hugging Face, such as 'facebook/dinov2-small', or the absolute path of a
 *              folder that has its files on every node. 'owner/model@revision' pins a commit or a tag.
 * @param tune  Train the encoder too. By default it is frozen, and sees each row only once.
 *              For Datasets.pairs it reads both records together, and is always trained.
 * @return      A whole network, to which no layers can be added.
 */
EXPORT STRING pretrained(UTF8 name, BOOLEAN tune = FALSE) :=
    description.append(description.empty, 'pretrained', json.text('name', name) + json.flag('tune', tune));
