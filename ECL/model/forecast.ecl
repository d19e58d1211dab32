/**
 * Forecasts the steps that follow each series' last value, on every worker at once.
 *
 * @param trained  A model that was trained on Datasets.series.
 * @param history  From Datasets.series, with any series, whether or not training saw them. Plain
 *                 records will do too, as in a Roxie query, but one worker then takes them all.
 * @param device   auto, cpu or gpu.
 * @param seconds  Fails the call if it takes longer than this, as a Roxie query should.
 * @return         A data_types.forecastRec for each series and future time:
 *                 UTF8 series, its name, with ', ' between the values of several fields;
 *                 STRING time, in digits if the history's are, and otherwise as in 2024-01-31;
 *                 UNSIGNED4 step, counted from 1;
 *                 REAL8 value, the median;
 *                 REAL8 low and high, an 80% interval.
 */
EXPORT forecast(trained, history, device = '\'\'', seconds = -2147483648) := FUNCTIONMACRO
    IMPORT #$.^.Internal AS dlInternal;
    #IF(dlInternal.layouts.isPrepared(history))
        LOCAL dlBlocks := history;
    #ELSE
        LOCAL dlWhole := dlInternal.bySeries(history, '');
        LOCAL dlBlocks := dlInternal.pack(dlWhole, U8'');
    #END
    RETURN dlInternal.scoring.forecasts(trained.parts, dlBlocks, dlInternal.scoring.usual('', device, seconds, ''));
ENDMACRO;
