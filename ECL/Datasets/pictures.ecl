/**
 * Reads picture files that were sprayed as BLOBs (prefix=FILENAME,FILESIZE), a folder at a time.
 *
 * A spray keeps a file's name but not its folder, so each folder goes to a logical file of its
 * own, such as pets::cat and pets::dog, and that name's last part is the label.
 *
 * @param files  A logical file, a superfile, or a pattern such as '~pets::*'.
 * @return       A row a picture: STRING filename, STRING label and DATA image.
 */
EXPORT pictures(STRING files) := FUNCTION
    blobRec := {STRING filename, DATA image, STRING source {VIRTUAL(logicalfilename)}};
    // The platform expands a pattern only inside braces.
    name := IF(REGEXFIND('^[^{]*[*?][^{]*$', files), REGEXREPLACE('^(~?)(.*)$', files, '$1{$2}'), files);
    RETURN PROJECT(DATASET(name, blobRec, THOR),
                   TRANSFORM({STRING filename, STRING label, DATA image},
                             SELF.label := REGEXFIND('[^:]*$', LEFT.source, 0),
                             SELF := LEFT));
END;
